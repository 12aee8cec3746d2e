- id: specrunner-validate
  name: specrunner validate
  description: Check spec files for mistakes, without running them.
  entry: specrunner validate
  # The project's own specrunner, since an environment for the hook alone would download torch.
  language: system
  files: (^|/)specs/([^_./][^/]*/)*[^_./][^/]*\.ya?ml$|\.spec\.ya?ml$
