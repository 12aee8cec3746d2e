# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Faults of torchmetrics 1.9
defaults:
  requires: {packages: ["torchmetrics==1.9.*"], env: [SPECRUNNER_SLOW]}
  dtype: float32
  inputs: {preds: {shape: [12], mean: 1000}, target: {shape: [12], mean: 1000}}
  checks: [matches: {dtype: float64}]
tests:
  - name: r2_score with a large mean
    op: torchmetrics.functional.r2_score
    known_failure: {reason: it takes the variance in one pass, message: precision is lost}

  - name: explained_variance with a large mean
    op: torchmetrics.functional.explained_variance
    known_failure: {reason: it takes the variance in one pass, message: precision is lost}

  - name: log_cosh_error of a large error
    op: torchmetrics.functional.log_cosh_error
    inputs: {preds: {values: [0.0]}, target: {values: [100.0]}}
    checks: [runs]
    known_failure: {reason: an exponential overflows, message: an infinity from `exp`}

  - name: auroc of large logits
    op: torchmetrics.functional.auroc(preds, target, 'binary')
    inputs: {preds: {values: [20.0, 21.0], requires_grad: false}, target: {values: [0, 1], dtype: int64}}
    checks: [expect: {equals: 1}]
    known_failure: {reason: a sigmoid rounds both scores to 1, message: is 0.5}
