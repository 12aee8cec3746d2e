# yaml-language-server: $schema=../../schema/spec.schema.json
title: kornia, losses
defaults:
  requires: {packages: ["kornia>=0.9.2"], env: [SPECRUNNER_SLOW]}
tests:
  - name: a loss between images
    op: $op
    inputs:
      a: {shape: [2, 2, 4, 5], fill: uniform}
      b: {shape: [2, 2, 4, 5], fill: uniform}
    cases:
      - id: charbonnier_loss
        op: kornia.losses.charbonnier_loss(a, b)
        plain: ((a - b) ** 2 + 1).sqrt() - 1
      - id: welsch_loss
        op: kornia.losses.welsch_loss(a, b)
        plain: 1 - (-(a - b) ** 2 / 2).exp()
      - id: cauchy_loss
        op: kornia.losses.cauchy_loss(a, b)
        plain: ((a - b) ** 2 / 2).log1p()
      - id: geman_mcclure_loss
        op: kornia.losses.geman_mcclure_loss(a, b)
        plain: 2 * (a - b) ** 2 / ((a - b) ** 2 + 4)
      - id: psnr_loss
        op: kornia.losses.psnr_loss(a, b, 1.0)
        plain: 10 * F.mse_loss(a, b).log10()
      - id: total_variation
        op: kornia.losses.total_variation(a)
        plain: a.diff(dim=2).abs().sum([2, 3]) + a.diff(dim=3).abs().sum([2, 3])
    checks:
      - gradcheck
      - gradgradcheck
      - keeps_inputs
      - matches: {op: $plain}

  - name: an image is perfectly similar to itself
    op: kornia.losses.ssim_loss(a, a + $noise * b, 3)
    cases:
      - {noise: 0, least: 0, most: 1e-9}
      - {noise: 0.3, least: 0.01, most: 1}
    inputs:
      a: {shape: [1, 2, 6, 6], fill: uniform}
      b: {shape: [1, 2, 6, 6]}
    checks:
      - gradcheck
      - expect: {min: $least, max: $most}

  - name: a loss for labels
    op: $op
    inputs:
      logits: {shape: [2, 3, 4, 4]}
      labels: {shape: [2, 4, 4], fill: integers, high: 3}
    given:
      hot:
        formula: F.one_hot(labels, 3).movedim(3, 1).double()
    cases:
      - id: focal_loss
        op: kornia.losses.focal_loss(logits, labels, None, gamma=0.0).sum(1)
        plain: F.cross_entropy(logits, labels, reduction="none")
      - id: binary_focal_loss_with_logits
        op: kornia.losses.binary_focal_loss_with_logits(logits, hot, None, gamma=2.0)
        plain: (hot - logits.sigmoid()) ** 2 * F.binary_cross_entropy_with_logits(logits, hot, reduction="none")
      - id: dice_loss
        op: kornia.losses.dice_loss(logits, labels)
        plain: 1 - (logits.softmax(1) * hot).sum(1).mean()
      - id: tversky_loss
        op: kornia.losses.tversky_loss(logits, labels, 1.0, 0.0)
        plain: 1 - ((logits.softmax(1) * hot).sum([2, 3]) / logits.softmax(1).sum([2, 3])).mean()
    checks:
      - gradcheck
      - matches: {op: $plain}

  - name: a divergence between heatmaps
    op: $op(p.view(2, 1, 3, 4), q.view(2, 1, 3, 4))
    inputs:
      p: {formula: scores.softmax(1)}
      q: {formula: scores.flip(0).softmax(1)}
    given:
      scores: {shape: [2, 12]}
    cases:
      - id: kl_div_loss_2d
        op: kornia.losses.kl_div_loss_2d
        plain: (q * (q / p).log()).sum(1).mean()
      - id: js_div_loss_2d
        op: kornia.losses.js_div_loss_2d
        plain: (p * (2 * p / (p + q)).log() + q * (2 * q / (p + q)).log()).sum(1).mean() / 2
    checks:
      - gradcheck
      - matches: {op: $plain}
