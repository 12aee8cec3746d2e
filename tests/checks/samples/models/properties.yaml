x-floats: &floats {x: {shape: [3, 6, 4]}}
x-rows: &rows {x: {shape: [5, 4]}}
defaults:
  inputs:
    input_ids: {shape: [3, 8], fill: integers, high: 20}
tests:
  - name: "passed: a right decoder"
    description: "`output"
    op: small_models.Decoder
    dtypes: [float64, float32, float16, bfloat16]
    checks: [causal, ignores_padding, same_with_cache, independent_samples, reloads]
  - name: "passed: under a hunt"
    description: The hunt found nothing
    op: small_models.Decoder
    hunt: {trials: 12}
    checks: [causal, ignores_padding, same_with_cache, independent_samples, reloads]
  - name: "passed: tokens that are written out"
    op: small_models.Decoder
    inputs: {input_ids: {values: [[4, 4, 9, 1, 7]], dtype: int64}}
    options: {attention_mask: {values: [[1, 1, 1, 1, 1]], dtype: bool}}
    checks: [causal, ignores_padding, same_with_cache, independent_samples]

  - name: "passed: a second result is named as unchecked"
    description: "Only `output[0]` was checked, and not `output[1]`"
    op: (x.cumsum(1), x.flip(1))
    inputs: *floats
    checks: [causal]

  - name: "passed: b is no bias if it has the shape of the data"
    op: a * b
    inputs: {a: {shape: [3, 2, 5]}, b: {shape: [3, 2, 5]}}
    checks: [independent_samples]

  - name: "failed: one position peeks"
    description: "Position 3 changes when position 5 does.; The first layer whose result differs is `attention`"
    op: {small_models.Decoder: [one peek]}
    checks: [causal]
  - name: "failed: a leak that half precision would hide"
    op: {small_models.Decoder: [faint peek]}
    dtype: bfloat16
    checks: [causal]
  - name: "error: no output moves"
    description: does not move at all
    op: x * 0
    inputs: *floats
    checks: [causal]
  - name: "error: inputs that cannot be changed"
    description: no other values
    op: x.cumsum(1)
    inputs: {x: {shape: [2, 5], fill: ones}}
    checks: [causal]
  - name: "error: dropout"
    description: "`eval: true`"
    op: {small_models.Decoder: [dropout]}
    checks: [causal, ignores_padding, same_with_cache, independent_samples, reloads]
  - name: "error: random in evaluation mode"
    description: random in evaluation mode
    op: small_models.AlwaysRandom
    eval: true
    inputs: *floats
    checks: [causal]
  - name: "passed: a square weight is no sequence"
    op: (x @ weight).cumsum(1)
    inputs: {x: {shape: [4, 4, 4]}, weight: {shape: [4, 4]}}
    checks: [causal, independent_samples]
  - name: "passed: inputs says which tensor has the axis"
    op: x @ table
    inputs: {x: {shape: [4, 4]}, table: {shape: [4, 4]}}
    checks: [independent_samples: {inputs: x}]

  - name: "failed: padding on the left"
    description: only with padding on the left
    op: {small_models.Decoder: [no padding mask]}
    checks: [ignores_padding]
  - name: "passed: the same model, padded on the right"
    op: {small_models.Decoder: [no padding mask]}
    checks: [ignores_padding: {side: right}]
  - name: "failed: the amount of padding"
    description: "only with padding on the right; more positions of padding"
    op: {small_models.Decoder: [scaled by length]}
    checks: [ignores_padding]
  - name: "passed: a pooled encoder whose mask marks the padding"
    op: small_models.Encoder
    inputs: {x: {shape: [3, 4, 4]}}
    checks: [ignores_padding: {mask: key_padding_mask}]
  - name: "failed: a mean that counts the padding"
    op: {small_models.Encoder: [true]}
    inputs: *floats
    checks: [ignores_padding: {mask: key_padding_mask}]
  - name: "error: no mask"
    description: takes no `attention_mask`
    op: torch.sin
    inputs: *floats
    checks: [ignores_padding]

  - name: "failed: chunks after a cache"
    description: only for chunks of 2 or more after a cache
    op: {small_models.Decoder: [mask from the start]}
    checks: [same_with_cache]
  - name: "failed: single tokens after a cache"
    description: "one token at a time; `position`"
    op: {small_models.Decoder: [positions restart]}
    checks: [same_with_cache]
  - name: "passed: the state of an LSTM"
    op: {nn.LSTM: {input_size: 4, hidden_size: 3, batch_first: true}}
    inputs: *floats
    checks: [same_with_cache: {argument: hx, returned: "output[1]"}]
  - name: "error: no cache"
    description: has no `past_key_values`
    op: torch.sin
    inputs: *floats
    checks: [same_with_cache]

  - name: "failed: samples mix"
    description: depends on the other samples
    op: x / x.abs().sum()
    inputs: *rows
    checks: [independent_samples]
  - name: "failed: batch norm while it trains"
    description: "depends on the other samples; set `eval: true`"
    op: {nn.BatchNorm1d: [4]}
    inputs: {x: {shape: [3, 4]}}
    checks: [independent_samples]
  - name: "failed: a layer that has its samples on axis 1"
    description: "depends on the other samples; `batch_first: true`"
    op: {nn.GRU: [4, 2]}
    inputs: {x: {shape: [3, 5, 4]}}
    checks: [independent_samples]
  - name: "failed: the place in the batch"
    description: its place in the batch
    op: x + torch.arange(len(x))[:, None]
    inputs: *rows
    checks: [independent_samples]
  - name: "failed: a batch of one loses its axis"
    description: "when it is alone; has shape"
    op: x.sin().squeeze()
    inputs: *rows
    checks: [independent_samples]

  - name: "passed: a saved buffer"
    op: {small_models.RandomFeatures: [saved]}
    inputs: *rows
    checks: [reloads]
  - name: "failed: what the state dict leaves out"
    description: "The state dict leaves out `projection`."
    op: {small_models.RandomFeatures: [$kept]}
    matrix: {kept: [attribute, buffer]}
    inputs: *rows
    checks: [reloads]
  - name: "failed: a layer that initialises itself again"
    description: "`is_set`"
    op: small_models.CentresOnce
    inputs: *rows
    checks: [reloads]

  - name: "passed: a shift that the input's own rounding blurs"
    op: F.layer_norm(x, [64])
    dtypes: [float32, bfloat16]
    inputs: {x: {shape: [4, 64]}}
    checks: [invariant: {change: {x: x + 20}}]
  - name: "failed: a variance that a shift ruins"
    op: small_models.one_pass_norm
    dtype: float32
    inputs: {x: {shape: [4, 64]}}
    checks: [invariant: {change: {x: x + 1000}}]
  - name: "passed: named changes"
    op: x.sin()
    inputs: *rows
    checks:
      - invariant: {change: {x: mirror}, becomes: output.flip(-1)}
      - invariant: {change: {x: {shift: 2}}, becomes: "output.roll(2, -1)"}
      - invariant: {change: {x: {noise: 1e-6}}, compare: class}
  - name: "failed: another class"
    description: gives class
    op: torch.clone
    inputs: {x: {values: [[1, 2, 3]]}}
    checks: [invariant: {change: {x: mirror}, compare: class}]
  - name: "error: a change that changes nothing"
    op: torch.sin
    inputs: *rows
    checks: [invariant: {change: {x: x + 0}}]

  - name: "passed: a sigmoid rises"
    op: torch.sigmoid
    dtypes: [float64, bfloat16]
    inputs: *rows
    checks: [monotonic: {with: x}, monotonic: {with: x, of: -output, falling: true}]
  - name: "failed: GELU dips"
    description: "falls from; rises from"
    op: F.gelu
    inputs: *rows
    checks: [monotonic: {with: x}]
  - name: "failed: one entry alone lowers the sum"
    description: alone rises
    op: x[1:].sum() - x[0] / 100
    inputs: {x: {shape: [4]}}
    checks: [monotonic: {with: x}]

  - name: "passed: a port"
    op: {small_models.Stack: [blocks]}
    inputs: *rows
    checks: [matches: {op: {small_models.Stack: [layers]}, rename: {blocks: layers}}]
  - name: "error: a port with no rename"
    description: "`rename: {blocks: layers}`"
    op: {small_models.Stack: [blocks]}
    inputs: *rows
    checks: [matches: {op: {small_models.Stack: [layers]}}]
  - name: "error: a rename the wrong way round"
    description: no part of a name in the op
    op: {small_models.Stack: [blocks]}
    inputs: *rows
    checks: [matches: {op: {small_models.Stack: [layers]}, rename: {layers: blocks}}]
  - name: "failed: the first layer of the forward"
    description: "The first layer whose result differs is `blocks.1.activation`; <- the first"
    op: {small_models.Stack: [blocks, forward]}
    dtypes: [float64, float32]
    inputs: *rows
    checks: [matches: {op: {small_models.Stack: [layers]}, rename: {blocks: layers}}]
  - name: "failed: the first layer of the backward"
    description: "The first layer whose backward differs is `blocks.1.activation`"
    op: {small_models.Stack: [blocks, backward]}
    dtypes: [float64, bfloat16]
    inputs: *rows
    checks: [matches: {op: {small_models.Stack: [layers]}, rename: {blocks: layers}}]
