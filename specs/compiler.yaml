# yaml-language-server: $schema=../schema/spec.schema.json
title: torch.compile against eager code
# The default compiler needs a C++ compiler and takes a while, so these run only with SPECRUNNER_SLOW=1.
defaults:
  requires: {env: [SPECRUNNER_SLOW]}
  checks:
    - matches: {compile: true}
tests:
  # The windows are [0, 1, 2], [2, 3, 4] and, with ceil_mode, [4, 5]. Eager code gives the last
  # entry half of its window's gradient. The compiled backward gives it a third.
  - name: average pooling
    op: F.avg_pool1d
    requires: {env: [SPECRUNNER_SLOW], torch: "==2.13.*"}
    matrix: {ceil_mode: [false, true]}
    inputs:
      input: {shape: [1, 1, 6]}
    options: {kernel_size: 3, stride: 2, ceil_mode: $ceil_mode}
    known_failure:
      reason: In torch 2.13 the compiled backward divides a window that overhangs the input by the whole kernel size.
      when: $ceil_mode

  - name: a small network with dropout
    op: [{nn.Linear: [4, 8]}, {nn.LayerNorm: [8]}, nn.GELU, nn.Dropout]
    dtype: float32
    inputs:
      x: {shape: [5, 4]}
