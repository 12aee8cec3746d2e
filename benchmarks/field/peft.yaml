# yaml-language-server: $schema=../../schema/spec.schema.json
title: peft
defaults:
  op: {adapters.adapted: [$method, $layer, $options]}
  dtype: float32
  inputs: {x: {shape: [2, 8, 8, 8]}}
  checks:
    - matches: {op: adapters.merged(model)(x), gradients: false}
    - matches: {op: adapters.unmerged(model)(x), gradients: false}
    - reloads
    - independent_samples
tests:
  - name: a linear layer
    matrix: {layer: [linear, square]}
    cases:
      - {id: Lora, method: Lora, options: {dict: {r: 2}}}
      - {id: AdaLora, method: AdaLora, options: {dict: {init_r: 2, target_r: 2, total_step: 9}}}
      - {id: Adamss, method: Adamss, options: {dict: {r: 4, num_subspaces: 2}}}
      - {id: BOFT, method: BOFT, options: {dict: {boft_block_size: 4}}}
      - {id: C3A, method: C3A, options: {dict: {block_size: 4}}}
      - {id: Deft, method: Deft, options: {dict: {r: 2}}}
      - {id: Delora, method: Delora, options: {dict: {r: 2}}}
      - {id: FourierFT, method: FourierFT, options: {dict: {n_frequency: 9}}}
      - {id: Frod, method: Frod, options: {dict: {}}}
      - {id: Glora, method: Glora, options: {dict: {r: 2}}}
      - {id: Gralora, method: Gralora, options: {dict: {r: 4}}}
      - {id: Hira, method: Hira, options: {dict: {r: 2}}}
      - {id: HRA, method: HRA, options: {dict: {r: 2}}}
      - {id: IA3, method: IA3, options: {dict: {feedforward_modules: []}}}
      - {id: LoHa, method: LoHa, options: {dict: {r: 2}}}
      - {id: LoKr, method: LoKr, options: {dict: {r: 2}}}
      - {id: Miss, method: Miss, options: {dict: {r: 2}}}
      - {id: OFT, method: OFT, options: {dict: {r: 0, oft_block_size: 4}}}
      - {id: Paca, method: Paca, options: {dict: {r: 2}}}
      - {id: Peanut, method: Peanut, options: {dict: {r: 2}}}
      - {id: Psoft, method: Psoft, options: {dict: {r: 2}}}
      - {id: Pvera, method: Pvera, options: {dict: {r: 2}}}
      - {id: RandLora, method: RandLora, options: {dict: {r: 2}}}
      - {id: Road, method: Road, options: {dict: {group_size: 4}}}
      - {id: Shira, method: Shira, options: {dict: {r: 2}}}
      - {id: Supertuning, method: Supertuning, options: {dict: {sparsity: 0.9}}}
      - {id: TinyLora, method: TinyLora, options: {dict: {r: 2}}}
      - {id: UniLora, method: UniLora, options: {dict: {r: 2, theta_d_length: 8}}}
      - {id: VBLoRA, method: VBLoRA, options: {dict: {r: 2, vector_length: 4, num_vectors: 4}}}
      - {id: Vera, method: Vera, options: {dict: {r: 2}}}
      - {id: WaveFT, method: WaveFT, options: {dict: {n_frequency: 9}}}
      - {id: DoRA, method: Lora, options: {dict: {r: 2, use_dora: true}}}
      - {id: rsLoRA, method: Lora, options: {dict: {r: 2, use_rslora: true}}}
      - {id: HRA_orthogonal, method: HRA, options: {dict: {r: 2, apply_GS: true}}}
      - {id: IA3_feedforward, method: IA3, options: {dict: {feedforward_modules: ["0"]}}}
      - {id: Miss_bat, method: Miss, options: {dict: {r: 2, init_weights: bat}}}
      - {id: OFT_exact, method: OFT, options: {dict: {r: 0, oft_block_size: 4, use_cayley_neumann: false}}}
      - {id: LoKr_both, method: LoKr, options: {dict: {r: 1, decompose_both: true}}}

  - name: the transposed linear layer of GPT-2
    matrix: {layer: [gpt2]}
    cases:
      - {id: Lora, method: Lora, options: {dict: {r: 2}}}
      - {id: AdaLora, method: AdaLora, options: {dict: {init_r: 2, target_r: 2, total_step: 9}}}
      - {id: Deft, method: Deft, options: {dict: {r: 2}}}
      - {id: FourierFT, method: FourierFT, options: {dict: {n_frequency: 9}}}
      - {id: Frod, method: Frod, options: {dict: {}}}
      - {id: Gralora, method: Gralora, options: {dict: {r: 4}}}
      - {id: Hira, method: Hira, options: {dict: {r: 2}}}
      - {id: IA3, method: IA3, options: {dict: {feedforward_modules: []}}}
      - {id: Pvera, method: Pvera, options: {dict: {r: 2}}}
      - {id: RandLora, method: RandLora, options: {dict: {r: 2}}}
      - {id: TinyLora, method: TinyLora, options: {dict: {r: 2}}}
      - {id: UniLora, method: UniLora, options: {dict: {r: 2, theta_d_length: 8}}}
      - {id: VBLoRA, method: VBLoRA, options: {dict: {r: 2, vector_length: 4, num_vectors: 4}}}
      - {id: Vera, method: Vera, options: {dict: {r: 2}}}
      - {id: WaveFT, method: WaveFT, options: {dict: {n_frequency: 9}}}
      - {id: DoRA, method: Lora, options: {dict: {r: 2, use_dora: true}}}
      - {id: IA3_feedforward, method: IA3, options: {dict: {feedforward_modules: ["0"]}}}

  - name: a convolution
    matrix: {layer: [conv, strided, dilated, reflecting, oblong]}
    checks: [matches: {op: adapters.merged(model)(x), gradients: false}]
    cases:
      - {id: Lora, method: Lora, options: {dict: {r: 2}}}
      - {id: AdaLora, method: AdaLora, options: {dict: {init_r: 2, target_r: 2, total_step: 9}}}
      - {id: BOFT, method: BOFT, options: {dict: {boft_block_size: 4}}}
      - {id: Hira, method: Hira, options: {dict: {r: 2}}}
      - {id: HRA, method: HRA, options: {dict: {r: 2}}}
      - {id: IA3, method: IA3, options: {dict: {feedforward_modules: []}}}
      - {id: LoHa, method: LoHa, options: {dict: {r: 2}}}
      - {id: LoKr, method: LoKr, options: {dict: {r: 2}}}
      - {id: OFT, method: OFT, options: {dict: {r: 0, oft_block_size: 4}}}
      - {id: DoRA, method: Lora, options: {dict: {r: 2, use_dora: true}}}
