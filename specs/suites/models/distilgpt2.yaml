# yaml-language-server: $schema=../../../schema/spec.schema.json
title: Pretrained DistilGPT2
# The first run downloads about 350 MB from the Hugging Face hub. Training on two ranks beside the
# single run takes about 9 GB of memory.
defaults:
  requires: {packages: [transformers], env: [SPECRUNNER_SLOW]}
  timeout: 15min
  op: {transformers.AutoModelForCausalLM.from_pretrained: [distilbert/distilgpt2]}
  # Dropout would draw other masks on each rank than in the single run.
  eval: true
  dtype: float32
  inputs:
    input_ids: {shape: [4, 8], fill: integers, high: 50257}
  options: {use_cache: false}
tests:
  - name: two ranks train like one process
    parallel: {mode: ddp, world_size: 2}
    train:
      loss: F.cross_entropy(output.logits[:, :-1].mT, input_ids[:, 1:])
      optimizer: {optim.SGD: {lr: 0.001}}
      steps: 2
    checks: [same_as_single, ranks_agree]

  - name: no position sees the tokens after it
    call: model(input_ids, use_cache=use_cache).logits[:, :5]
    checks:
      - matches:
          op: model(input_ids[:, :5], use_cache=use_cache).logits
          gradients: false
          # The logits are near -100, where float32 has steps of 1e-5.
          tolerance: {rtol: 1e-5}
