x-doubles: &doubles [matches: {op: x * 2}]
defaults:
  hunt: true
  inputs: {x: {shape: [4, 32]}}
tests:
  - name: "failed: two conditions at once"
    description: "Fails when the last axis of `x` is; the mean of `x` is 10, not 0. Either alone passes."
    op: hunted_ops.padded_variance
    inputs: {x: {shape: [4, 256]}}
    hunt: {vary: [sizes, values], trials: 400}
    checks: [matches: {op: hunted_ops.plain_variance}]
  - name: "failed: strides, with no reference"
    description: "`x` is transposed in memory; layout: transposed"
    op: hunted_ops.ignores_strides
    checks: [repeatable]
  - name: "passed: the same op when its input is kept"
    op: hunted_ops.ignores_strides
    hunt: {keep: x, trials: 10}
    checks: [repeatable]
  - name: "failed: offsets in 32 bits"
    description: offsets that do not fit into 32 bits
    op: hunted_ops.row_starts_in_32_bits
    checks: [matches: {op: "x[:, 0]", gradients: false}]
  - name: "failed: a write past the output"
    description: "guard bands; writes outside a tensor of shape"
    op: hunted_ops.writes_past_its_output
    checks: [runs]
  - name: "failed: rows that are never written"
    description: "`mask`; `torch.empty` hands out NaN"
    op: hunted_ops.skips_masked_rows
    inputs: {x: {shape: [4, 32]}, mask: {shape: [4, 32], fill: bernoulli, dtype: bool}}
    checks: [matches: {op: x * mask}]
  - name: "failed: two forwards"
    description: a second forward runs before the backward
    op: hunted_ops.KeepsItsInputOnTheClass
    checks: [keeps_inputs]
  - name: "failed: a backward that raises"
    description: "the incoming gradient is; The backward raised"
    op: hunted_ops.TrustsItsGradient
    checks: [runs]
  - name: "failed: an earlier call"
    description: it follows a call in which the last axis of `x` was 64
    op: hunted_ops.RemembersItsLength
    checks: [runs]
  - name: "failed: a stale entry in a global dict"
    description: it follows a call in which the last axis of `x` was
    op: hunted_ops.caches_by_rows_alone
    checks: [runs]
  - name: "failed: a stale global variable"
    description: it follows a call in which the last axis of `x` was
    op: hunted_ops.remembers_its_length
    checks: [matches: {dtype: float32}]
  - name: "failed: a stale attribute of a class"
    description: it follows a call in which the last axis of `x` was
    op: hunted_ops.RemembersInItsClass
    checks: [runs]
  - name: "passed: a global cache with a whole key"
    op: hunted_ops.caches_by_shape
    hunt: {vary: [sizes, reuse], trials: 40}
    checks: [runs]
  - name: "passed: a random number that is drawn once and kept"
    op: hunted_ops.draws_once
    hunt: {vary: reuse}
    checks: [runs]
  - name: "failed: a variable builds the module anew"
    description: "Fails when `$width` is 2, not 7.; EvenWidthsOnly: [3]"
    op: {hunted_ops.EvenWidthsOnly: [$width + 1]}
    cases: {width: 7}
    inputs: {x: {shape: [4, $width + 1]}}
    checks: [matches: {op: {hunted_ops.EvenWidthsOnly: [$width + 1, true]}}]
  - name: "failed: ignored labels"
    description: some labels in `labels` are -100
    op: hunted_ops.counts_ignored_labels
    inputs: {x: {shape: [6, 5]}, labels: {shape: [6], fill: integers, high: 5}}
    checks: [matches: {op: F.cross_entropy}]
  - name: "failed: an overflow of the op's own making"
    description: not finite
    op: hunted_ops.unguarded_softplus
    dtypes: [float32, float64]
    checks: [runs]
  - name: "failed: a formula under expect"
    op: x.sum(-1, keepdim=true).squeeze() * 1
    checks: [expect: {equals: x.sum(-1)}]
    hunt: {vary: [sizes]}
    inputs: {x: {shape: [3, 4, 5]}}
  - name: "failed: an exception that is no stated limit"
    description: "The forward raised RuntimeError"
    op: hunted_ops.pairs
    checks: *doubles
  - name: "error: a crash"
    description: "Fails when the first axis of `x` is 1, not 4.; SIGSEGV"
    op: hunted_ops.crashes_on_one_row
    checks: *doubles

  - name: "passed: a limit that a helper states"
    description: "The op refuses; must be even"
    op: hunted_ops.pairs(x, true)
    hunt: {trials: 30}
    checks: *doubles
  - name: "passed: a limit under refuses"
    description: The op refuses
    op: hunted_ops.pairs
    hunt: {trials: 30, refuses: is invalid for input of size}
    checks: *doubles
  - name: "passed: a true result that is too large"
    op: x.exp() @ x.T
    dtypes: [float16, float64]
    hunt: {vary: [values], trials: 20}
    inputs: {x: {shape: [4, 8]}}
    checks: [runs]
  - name: "passed: ties and kinks"
    op: x.relu().max(-1).values
    hunt: {vary: [values], trials: 20}
    checks: [gradcheck, matches: {op: "x.clamp_min(0).amax(-1)"}]
  - name: "passed: a gradient that cancels in float32"
    op: x / (x.pow(2).mean(-1, keepdim=true) + 1e-6).sqrt()
    dtype: float32
    hunt: {vary: [sizes, values], trials: 60}
    inputs: {x: {shape: [2, 4], fill: uniform, low: -0.733, high: 0.5}}
    checks: [gradcheck]
  - name: "failed: a wrong gradient in float32"
    description: "the first axis of `x` is 1; The gradient for `x`"
    op: x.sin() + (x - x.detach()) * (len(x) == 1)
    dtype: float32
    checks: [gradcheck]
  - name: "failed: a wrong entry beside masked ones"
    description: "the last axis of `x` is 1"
    op: F.pad(x + x.shape[1] % 2, (0, 1), value=-math.inf)
    checks: [matches: {op: "F.pad(x, (0, 1), value=-math.inf)"}]
  - name: "passed: a value that the op never receives is kept"
    op: x * torch.tensor([1, 2, 3])
    inputs: {x: {shape: [4, 3]}}
    given: {k: {values: [1, 2, 3]}}
    hunt: {vary: [values], trials: 30}
    checks: [matches: {op: x * k}]
  - name: "passed: a function of torch states its limit in C++"
    description: "The op refuses; last dimension with stride 1"
    op: torch.view_as_complex
    inputs: {x: {shape: [4, 2]}}
    hunt: {vary: [layouts], trials: 5}
    checks: [runs]
  - name: "failed: the same function, misused by the op"
    description: "`x` is transposed in memory; hunt: {refuses:"
    op: torch.view_as_complex(x).abs()
    inputs: {x: {shape: [4, 2]}}
    hunt: {vary: [layouts], trials: 5}
    checks: [runs]
  - name: "failed: a function of torch that views what it should reshape"
    description: view size is not compatible
    op: torch.Tensor.view
    options: {size: [-1]}
    hunt: {vary: [layouts], trials: 5}
    checks: [runs]
  - name: "passed: a backward from a saved logsumexp of large values"
    op: x.logcumsumexp(-1)
    dtype: float32
    inputs: {x: {shape: [64, 32], std: 1}}
    hunt: {vary: [values], trials: 25}
    checks: [matches: {dtype: float64}]
  - name: "passed: sizes stay together if the reference ignores a tensor"
    op: torch.cat([x, other]).sin()[:len(x)]
    inputs: {x: {shape: [5, 4]}, other: {shape: [9, 4]}}
    hunt: {vary: [sizes], trials: 30}
    checks: [matches: {op: x.sin()}]
  - name: "passed: a gradient that cancels beside large ones"
    op: (x @ w + (shift @ w).sum()).softmax(0) * x.sum(-1)
    dtype: float32
    inputs: {x: {shape: [7, 4]}, w: {shape: [4], std: 0.1}, shift: {shape: [3, 4]}}
    hunt: {vary: [values], trials: 25}
    checks: [matches: {dtype: float64}]
  - name: "passed: no gradient is right where the op jumps"
    op: torch.where(x == 0, 0, x / x.abs().clamp_min(1e-30)) + x
    inputs: {x: {shape: [2, 3]}}
    hunt: {vary: [values], trials: 12}
    checks: [gradcheck]
  - name: "failed: a wrong gradient at zero, where the op is smooth"
    description: "zero; The gradient for `x`"
    op: x.relu() - (-x).relu()
    inputs: {x: {shape: [2, 3]}}
    hunt: {vary: [values], trials: 12}
    checks: [gradcheck]
  - name: "passed: rounding picks the side of a kink"
    op: F.grid_sample(x, F.affine_grid(torch.eye(2, 3)[None].to(x), [1, 1, 7, 11], true) + field, align_corners=true)
    dtype: float32
    inputs: {x: {shape: [1, 1, 7, 11]}, field: {shape: [1, 7, 11, 2], std: 0.1}}
    hunt: {vary: [values], keep: x, trials: 10}
    checks: [matches: {dtype: float64}]
  - name: "passed: dropout draws by layout"
    op: F.dropout
    hunt: {vary: [layouts, reuse], trials: 15}
    checks: [runs]
  - name: "passed: a tolerance that was written for small values"
    op: hunted_ops.fast_sine
    tolerance: {atol: 0.001}
    hunt: {vary: [values], trials: 20}
    checks: [matches: {op: x.sin() * x}]
  - name: "passed: an epsilon that follows the dtype"
    op: hunted_ops.decibels
    dtype: float32
    hunt: {vary: [values], trials: 40}
    checks: [matches: {dtype: float64}]
  - name: "failed: cancellation beside an epsilon that follows the dtype"
    description: the mean of `x` is
    op: hunted_ops.guarded_variance
    dtype: float32
    hunt: {vary: [values], trials: 40}
    checks: [matches: {dtype: float64}]
  - name: "passed: the limit on memory"
    op: hunted_ops.squares_its_memory
    hunt: {vary: [sizes], trials: 20}
    checks: *doubles
  - name: "passed: a loop over a long axis is left out"
    op: {nn.LSTM: [4, 5]}
    inputs: {input: {shape: [8, 2, 4]}}
    hunt: {vary: [sizes], trials: 24}
    checks: [runs]
  - name: "passed: a fixed answer is not varied"
    description: Not hunted
    op: x.sum(-1)
    checks: [expect: {shape: [4]}]
  - name: "passed: hardly anything counts"
    description: HARDLY ANYTHING WAS HUNTED
    op: x.view(4, 32)
    hunt: {vary: [sizes]}
    checks: [runs]
  - name: "error: a name under keep that the test lacks"
    description: "`keep` names `y`"
    op: torch.sin
    hunt: {keep: y}
