# yaml-language-server: $schema=../../schema/spec.schema.json
title: torchmetrics
defaults: {dtype: float32, hunt: {trials: 40}, timeout: 30s}
x-once: &once {dtype: float64, hunt: false}
tests:
  - &regression
    name: regression
    op: $op
    inputs: {preds: {shape: [12]}, target: {shape: [12]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: concordance_corrcoef, op: torchmetrics.functional.concordance_corrcoef}
      - {id: pearson_corrcoef, op: torchmetrics.functional.pearson_corrcoef}
      - {id: explained_variance, op: torchmetrics.functional.explained_variance}
      - {id: r2_score, op: torchmetrics.functional.r2_score}
      - {id: relative_squared_error, op: torchmetrics.functional.relative_squared_error}
      - {id: log_cosh_error, op: torchmetrics.functional.log_cosh_error}
      - {id: mean_absolute_error, op: torchmetrics.functional.mean_absolute_error}
      - {id: mean_squared_error, op: torchmetrics.functional.mean_squared_error}
      - {id: mean_absolute_percentage_error, op: torchmetrics.functional.mean_absolute_percentage_error}
      - {id: symmetric_mean_absolute_percentage_error, op: torchmetrics.functional.symmetric_mean_absolute_percentage_error}
      - {id: weighted_mean_absolute_percentage_error, op: torchmetrics.functional.weighted_mean_absolute_percentage_error}
      - {id: minkowski_distance, op: "torchmetrics.functional.minkowski_distance(preds, target, 3)"}
      - {id: normalized_root_mean_squared_error, op: "torchmetrics.functional.normalized_root_mean_squared_error(preds, target, 'std')"}
      - {id: mean_squared_log_error, op: "torchmetrics.functional.mean_squared_log_error(preds.abs(), target.abs())"}
      - {id: tweedie_deviance_score, op: "torchmetrics.functional.tweedie_deviance_score(preds.abs() + 0.1, target.abs() + 0.1, 1.5)"}
      - {id: signal_noise_ratio, op: torchmetrics.functional.signal_noise_ratio}
      - {id: scale_invariant_signal_noise_ratio, op: torchmetrics.functional.scale_invariant_signal_noise_ratio}
      - {id: scale_invariant_signal_distortion_ratio, op: torchmetrics.functional.scale_invariant_signal_distortion_ratio}
  - {<<: [*once, *regression], name: "regression, as written", checks: [gradcheck, keeps_inputs]}

  - name: against scipy and plain formulas
    op: $op
    inputs: {a: {shape: [12], requires_grad: false}, b: {shape: [12], requires_grad: false}}
    checks: [matches: {op: $plain, gradients: false}]
    cases:
      - {id: spearman_corrcoef, op: "torchmetrics.functional.spearman_corrcoef(a, b)", plain: "a.new_tensor(scipy.stats.spearmanr(a, b).statistic)"}
      - {id: kendall_rank_corrcoef, op: "torchmetrics.functional.kendall_rank_corrcoef(a, b)", plain: "a.new_tensor(scipy.stats.kendalltau(a, b).statistic)"}
      - {id: kendall_rank_corrcoef_2, op: "torchmetrics.functional.kendall_rank_corrcoef(a, b, 'c')", plain: "a.new_tensor(scipy.stats.kendalltau(a, b, variant='c').statistic)"}
      - {id: kl_divergence, op: "torchmetrics.functional.kl_divergence(a[None].log_softmax(1), b[None].log_softmax(1), log_prob=True)", plain: "F.kl_div(b.log_softmax(0), a.log_softmax(0), reduction='sum', log_target=True)"}
      - {id: jensen_shannon_divergence, op: "torchmetrics.functional.regression.jensen_shannon_divergence(a[None].softmax(1), b[None].softmax(1))", plain: "a.new_tensor(scipy.spatial.distance.jensenshannon(a.softmax(0), b.softmax(0))) ** 2"}
      - {id: continuous_ranked_probability_score, op: "torchmetrics.functional.regression.continuous_ranked_probability_score(a[None], b[:1])", plain: "(a - b[0]).abs().mean() - (a - a[:, None]).abs().mean() / 2"}
      - {id: cosine_similarity, op: "torchmetrics.functional.cosine_similarity(a[None], b[None])", plain: "a @ b / a.norm() / b.norm()"}

  - name: scores and labels
    op: $op
    inputs: {x: {shape: [12], requires_grad: false}, y: {shape: [12], fill: integers, high: 2}}
    checks: [matches: {op: $plain, gradients: false}]
    cases:
      - {id: binary_auroc, op: "torchmetrics.functional.auroc(x, y, 'binary')", plain: "((x[y.eq(1), None] - x[y.eq(0)]).sign().mean() + 1) / 2"}
      - {id: binary_average_precision, op: "torchmetrics.functional.average_precision(x, y, 'binary')", plain: "((x.ge(x[y.eq(1), None]) * y).sum(1) / x.ge(x[y.eq(1), None]).to(x.dtype).sum(1)).mean()"}
      - {id: retrieval_reciprocal_rank, op: "torchmetrics.functional.retrieval_reciprocal_rank(x, y)", plain: "1 / (y[x.topk(len(x)).indices].nonzero()[0, 0].to(x.dtype) + 1)"}

  - name: logits and labels
    op: $op
    inputs: {x: {shape: [2, 6, 5], requires_grad: false}, y: {shape: [2, 6], fill: integers, high: 5}}
    checks: [matches: {op: $plain, gradients: false}]
    cases:
      - {id: perplexity, op: "torchmetrics.functional.perplexity(x, y, -100)", plain: "F.cross_entropy(x.movedim(2, 1), y).exp()"}

  - &distances
    name: distances
    op: $op
    inputs: {x: {shape: [5, 4]}, y: {shape: [6, 4]}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: pairwise_cosine_similarity, op: torchmetrics.functional.pairwise_cosine_similarity}
      - {id: pairwise_euclidean_distance, op: torchmetrics.functional.pairwise_euclidean_distance}
      - {id: pairwise_linear_similarity, op: torchmetrics.functional.pairwise_linear_similarity}
      - {id: pairwise_manhattan_distance, op: torchmetrics.functional.pairwise_manhattan_distance}
      - {id: pairwise_minkowski_distance, op: torchmetrics.functional.pairwise_minkowski_distance}
  - {<<: [*once, *distances], name: "distances, as written", checks: [gradcheck, keeps_inputs]}

  - &images
    name: images
    op: $op
    inputs: {a: {shape: [2, 3, 12, 13], fill: uniform}, b: {shape: [2, 3, 12, 13], fill: uniform}}
    checks: [runs, matches: {dtype: float64}]
    cases:
      - {id: peak_signal_noise_ratio, op: "torchmetrics.functional.image.peak_signal_noise_ratio(a, b, 1.0)"}
      - {id: structural_similarity_index_measure, op: "torchmetrics.functional.image.structural_similarity_index_measure(a, b, sigma=0.5, data_range=1.0)"}
      - {id: universal_image_quality_index, op: "torchmetrics.functional.image.universal_image_quality_index(a, b, (3, 3))"}
      - {id: error_relative_global_dimensionless_synthesis, op: torchmetrics.functional.image.error_relative_global_dimensionless_synthesis}
      - {id: relative_average_spectral_error, op: "torchmetrics.functional.image.relative_average_spectral_error(a, b, 3)"}
      - {id: root_mean_squared_error_using_sliding_window, op: "torchmetrics.functional.image.root_mean_squared_error_using_sliding_window(a, b, 3)"}
      - {id: spatial_correlation_coefficient, op: "torchmetrics.functional.image.spatial_correlation_coefficient(a, b, window_size=3)"}
      - {id: spectral_angle_mapper, op: torchmetrics.functional.image.spectral_angle_mapper}
      - {id: spectral_distortion_index, op: torchmetrics.functional.image.spectral_distortion_index}
      - {id: total_variation, op: "torchmetrics.functional.image.total_variation(a * b)"}
      - {id: image_gradients, op: "torchmetrics.functional.image.image_gradients(a * b)"}
  - {<<: [*once, *images], name: "images, as written", checks: [gradcheck, keeps_inputs]}

  - name: a batch's score is the mean of its samples'
    op: $op
    inputs: {a: {shape: [2, 3, 12, 13], fill: uniform}, b: {shape: [2, 3, 12, 13], fill: uniform}}
    checks: [matches: {op: $plain, gradients: false}]
    cases:
      - {id: universal_image_quality_index, op: "torchmetrics.functional.image.universal_image_quality_index(a, b)", plain: "batches.mean_of_each(torchmetrics.functional.image.universal_image_quality_index, a, b)"}
      - {id: spatial_correlation_coefficient, op: "torchmetrics.functional.image.spatial_correlation_coefficient(a, b)", plain: "batches.mean_of_each(torchmetrics.functional.image.spatial_correlation_coefficient, a, b)"}
      - {id: error_relative_global_dimensionless_synthesis, op: "torchmetrics.functional.image.error_relative_global_dimensionless_synthesis(a, b)", plain: "batches.mean_of_each(torchmetrics.functional.image.error_relative_global_dimensionless_synthesis, a, b)"}
