# Each name starts with the verdict, and `description` lists phrases that the verdict must hold.
x-plain: &plain steps.plain(model, optimizer, x, labels)
x-loss: &loss F.cross_entropy(output, labels)
x-adam: &adam {optim.Adam: {lr: 0.01}}
x-decay: &decay {optim.lr_scheduler.ExponentialLR: [0.5]}
x-ignored: &ignored {labels: {values: [-100, -100, 2, 3, 0, 1, 1], dtype: int64}}
x-shards: &shards {save: steps.save_shards, load: steps.load_shards}
defaults:
  op: steps.Net
  inputs: {x: {shape: [7, 6]}}
  given: {labels: {shape: [7], fill: integers, high: 4}}
  timeout: 4min
tests:
  - name: "passed: accumulation equals the whole batch"
    dtypes: [float64, float32, bfloat16]
    train: {loss: *loss, accumulate: 3, optimizer: *adam, steps: 100}
    checks: [trains_like: {accumulate: 1}]
  - name: "failed: accumulation with ignored labels"
    description: "In step 1: the loss; `ignore_index`"
    given: *ignored
    train: {loss: *loss, accumulate: 2}
    checks: [trains_like: {accumulate: 1}]
  - name: "passed: the single run shares the mistake, and a note says so"
    description: "`trains_like: {accumulate: 1}`"
    parallel: {mode: ddp, world_size: 1}
    given: *ignored
    train: {loss: *loss, accumulate: 2}
  - name: "passed: forms of one optimizer"
    dtypes: [float64, float32]
    train: {optimizer: *adam, steps: 100}
    checks:
      - trains_like: {optimizer: {optim.Adam: {lr: 0.01, fused: true}}}
      - trains_like: {optimizer: {steps.HandwrittenAdam: {lr: 0.01}}}
  - name: "failed: a wrong update that is tiny beside the weights"
    description: "In step 2: the parameter; The update differs"
    dtypes: [float64, float32]
    train: {optimizer: {steps.HandwrittenAdam: {lr: 1.0e-6, corrects_bias: false}}}
    checks: [trains_like: {optimizer: {optim.Adam: {lr: 1.0e-6}}}]
  - name: "failed: weight decay on biases"
    description: "`body.0.bias`"
    dtypes: [float64, float32]
    train: {optimizer: "optim.AdamW(steps.groups(model), lr=0.01)"}
    checks: [trains_like: {optimizer: {optim.AdamW: {lr: 0.01}}}]
  - name: "passed: configure_optimizers brings its scheduler"
    train: {optimizer: model.configure_optimizers()}
    checks:
      - checkpoint
      - trains_like:
          optimizer: optim.AdamW(steps.groups(model), lr=0.01)
          scheduler: optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
  - name: "passed: recomputation with dropout"
    op: {steps.Net: {dropout: 0.5, recompute: true}}
    train: {}
    checks: [trains_like: {op: {steps.Net: {dropout: 0.5}}}]
  - name: "failed: recomputation that draws other masks"
    description: the gradient for `body.0.weight`
    op: {steps.Net: {dropout: 0.5, recompute: false}}
    train: {}
    checks: [trains_like: {op: {steps.Net: {dropout: 0.5}}}]
  - name: "error: masks that micro-batches draw in another order"
    description: draws random numbers
    op: [nn.Dropout, {nn.Linear: [6, 4]}, nn.Dropout]
    train: {accumulate: 2}
    checks: [trains_like: {accumulate: 1}]
  - name: "passed: another op with other names"
    train: {optimizer: *adam}
    checks:
      - trains_like:
          op: [{nn.Linear: [6, 8]}, torch.tanh, {nn.Linear: [8, 4]}]
          rename: {body.0: "0", head: "2"}
  - name: "failed: another op with another activation"
    train: {}
    checks:
      - trains_like:
          op: [{nn.Linear: [6, 8]}, nn.Softsign, {nn.Linear: [8, 4]}]
          rename: {body.0: "0", head: "2"}
  - name: "passed: other precisions, and the compiler"
    dtype: float32
    train: {loss: *loss, optimizer: *adam, steps: 20}
    checks:
      - trains_like: {dtype: float64}
      - trains_like: {dtype: bfloat16}
      - trains_like: {autocast: bfloat16}
      - trains_like: {compile: aot_eager, steps: 2}
      - trains_like: {compile: eager, step: *plain}
  - name: "passed: ReLUs that flip under autocast"
    op: [{nn.Linear: [16, 8]}, nn.ReLU, {nn.LayerNorm: [8]}, {nn.Linear: [8, 4]}]
    dtype: float32
    matrix: {samples: [5, 33]}
    inputs: {x: {shape: [$samples, 16]}}
    given: {y: {shape: [$samples, 4]}}
    train: {loss: "F.mse_loss(output, y)", optimizer: {optim.AdamW: {lr: 0.01}}, steps: 15}
    checks: [trains_like: {autocast: bfloat16}, trains_like: {autocast: float16}]
  - name: "failed: gradients that underflow under autocast"
    description: the gradient for
    dtype: float32
    train: {loss: 1e-9 * output.float().square().mean(), optimizer: *adam}
    checks: [trains_like: {autocast: float16}]
  - name: "passed: L-BFGS, and sparse gradients"
    cases:
      - {sparse: false, optimizer: {optim.LBFGS: {max_iter: 4, line_search_fn: strong_wolfe}}}
      - {sparse: true, optimizer: optim.SparseAdam}
    op: {nn.Embedding: {args: [4, 3], sparse: $sparse}}
    call: model(labels) + x[:, :3]
    train: {optimizer: $optimizer}
    checks: [trains_like: {accumulate: 2}]
  - name: "failed: an epsilon that float16 cannot hold"
    dtype: float32
    train: {loss: 1e-4 * output.square().mean(), optimizer: *adam}
    checks: [trains_like: {dtype: float16}]
  - name: "passed: nothing differs, and a note says so"
    description: Nothing differs
    train: {}
    checks: [trains_like: {accumulate: 1}]
  - name: "error: settings of trains_like that cannot be followed"
    train: {step: *plain}
    checks:
      - trains_like: {accumulate: 2}
      - trains_like: {step: *plain, clip_grad_norm: 1}
      - trains_like: {autocast: bfloat16}
      - trains_like: {compile: no_such_backend}
      - trains_like: {step: steps.explodes(model)}
  - name: "error: both trainings diverge"
    description: so nothing could be compared
    train: {loss: output.exp().exp().mean() - output.square().mean(), optimizer: {optim.SGD: {lr: 1000}}, steps: 40}
    checks: [trains_like: {accumulate: 2}]

  - name: "passed: a step with clipping, under every check of one process"
    train:
      step: steps.clipped(model, optimizer, scheduler, x, labels)
      optimizer: *adam
      scheduler: *decay
      steps: 4
    checks:
      - trains_like: {loss: *loss, clip_grad_norm: 0.05}
      - checkpoint
      - checkpoint: {after_step: 3, save: steps.save, load: steps.load}
      - loss_decreases
      - runs: {every_parameter: true}
      - budget: {time: 30s}
      - expect: {of: grad.head.weight.abs().max(), min: 0.001}
  - name: "passed: steps of other kinds"
    train: {loss: *loss, clip_grad_norm: 1000}
    checks:
      - trains_like: {step: "steps.with_closure(model, optimizer, x, labels)"}
      - trains_like: {step: "steps.by_hand(model, x, labels, 0.1)"}
  - name: "passed: the scheduler is stepped for a step that does not name it"
    train: {step: *plain, optimizer: {steps.SubclassedAdam: {lr: 0.01}}, scheduler: *decay}
    checks: [trains_like: {loss: *loss, optimizer: *adam}]
  - name: "passed: loss scaling"
    dtype: float32
    train: {step: "steps.scaled(model, optimizer, x, labels, True)"}
    checks: [trains_like: {loss: *loss, clip_grad_norm: 0.05}]
  - name: "failed: clipping at the wrong moment"
    description: off by a factor
    dtype: float32
    train: {loss: *loss, clip_grad_norm: 0.05}
    checks:
      - trains_like: {step: "steps.scaled(model, optimizer, x, labels, False)"}
      - trains_like: {step: "steps.clips_too_early(model, optimizer, x, labels)"}
  - name: "failed: a scheduler that steps before the optimizer"
    description: The update differs
    train: {step: "steps.schedules_too_early(model, optimizer, scheduler, x, labels)", scheduler: *decay}
    checks: [trains_like: {step: *plain}]
  - name: "failed: no zero_grad"
    description: "In step 2; `zero_grad`"
    train: {step: "steps.keeps_gradients(model, optimizer, x, labels)"}
    checks: [trains_like: {step: *plain}]
  - name: "failed: an update by hand with another rate"
    train: {step: "steps.by_hand(model, x, labels, 0.2)"}
    checks: [trains_like: {step: *plain}]
  - name: "failed: a step that raises"
    description: "the step raised ZeroDivisionError"
    train: {step: steps.explodes(model)}
    checks: [runs]
  - name: "error: a step that returns no loss"
    description: must be the loss
    train: {step: model(x)}
    checks: [runs]
  - name: "error: a step that trains nothing"
    description: nothing was trained
    train: {step: model(x).mean()}
    checks: [trains_like: {optimizer: *adam}]

  - name: "passed: a step in each mode, on uneven slices"
    matrix: {mode: [ddp, fsdp, bmuf]}
    dtype: float32
    parallel: {mode: $mode, world_size: 3}
    train: {step: "steps.clipped(model, optimizer, scheduler, x, labels)", optimizer: *adam, steps: 6}
    checks: [same_as_single, ranks_agree, checkpoint, loss_decreases, runs]
  - name: "passed: a step under data_parallel"
    parallel: {mode: data_parallel}
    train: {step: *plain}
  - name: "passed: a step with no_sync, on an empty slice"
    inputs: {x: {shape: [2, 6]}}
    given: {labels: {shape: [2], fill: integers, high: 4}}
    parallel: {mode: ddp, world_size: 3}
    train: {step: "steps.accumulates(model, optimizer, x, labels)"}
    checks: [same_as_single, checkpoint]
  - name: "passed: a step that averages its loss over the ranks"
    matrix: {samples: [2, 7]}
    inputs: {x: {shape: [$samples, 6]}}
    given: {labels: {shape: [$samples], fill: integers, high: 4}}
    parallel: {mode: ddp, world_size: 3}
    train: {step: "steps.reports_the_mean(model, optimizer, x, labels)"}
  - name: "failed: a step that never leaves no_sync"
    description: never averaged
    parallel: {mode: ddp}
    train: {step: "steps.accumulates(model, optimizer, x, labels, False)"}
  - name: "passed: code that counts the labels of all ranks, on uneven slices"
    given: *ignored
    cases:
      - {train: {loss: "steps.counted(output, labels)"}}
      - {train: {step: "steps.update(optimizer, steps.counted(model(x), labels))"}}
    parallel: {mode: ddp}
    train: $train
  - name: "failed: a step that counts the labels of its own rank"
    description: "in step 1: the loss"
    given: *ignored
    parallel: {mode: ddp}
    train: {step: *plain}
  - name: "passed: clipping that never fires"
    description: Clipping never fired
    train: {clip_grad_norm: 1000}
    checks: [runs, loss_decreases, trains_like: {accumulate: 2}]

  - name: "passed: rank 0 saves for all, with batch norm"
    op: [{nn.Linear: [6, 4]}, {nn.BatchNorm1d: [4]}]
    parallel: {mode: ddp}
    train: {optimizer: *adam, scheduler: *decay, steps: 4}
    checks:
      - checkpoint: {save: steps.save, load: steps.load, world_size: 1}
      - checkpoint: *shards
  - name: "passed: distributed checkpoints on other numbers of ranks"
    parallel: {mode: fsdp}
    train: {optimizer: *adam, steps: 4}
    checks:
      - checkpoint: {<<: *shards, world_size: 3}
      - checkpoint: {world_size: 3, after_step: 1}
  - name: "failed: a load that forgets the optimizer"
    description: "After loading the checkpoint, the optimizer's"
    parallel: {mode: fsdp}
    train: {optimizer: *adam, steps: 4}
    checks: [checkpoint: {save: steps.save_shards, load: "steps.load_shards(model, optimizer, path, False)"}]
  - name: "passed: a file for each rank"
    parallel: {mode: fsdp}
    checks: [checkpoint: &own_files {save: steps.save_own_file, load: steps.load_own_file}]
  - name: "failed: a file for each rank, on fewer ranks"
    description: "resumes on 1 rank; After loading the checkpoint, the parameter"
    parallel: {mode: fsdp}
    checks: [checkpoint: {<<: *own_files, world_size: 1}]
  - name: "failed: a load of the weights alone"
    description: Your `save` leaves something out
    train: {optimizer: *adam}
    checks: [checkpoint: {save: steps.save, load: steps.load_weights}]
  - name: "failed: a warm-up that starts again"
    description: the learning rate that follows step 4 is
    train: {scheduler: steps.ForgetfulSchedule, steps: 5}
    checks: [checkpoint: {after_step: 3}]
  - name: "failed: a save that raises"
    description: saving of the checkpoint raised ZeroDivisionError
    train: {}
    checks: [checkpoint: {save: steps.explodes, load: steps.load}]
  - name: "error: checkpoints that make no sense"
    train: {}
    checks:
      - checkpoint: {after_step: 3}
      - checkpoint: {world_size: 2}
      - checkpoint: {save: steps.plain, load: steps.load}
