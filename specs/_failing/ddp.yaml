# yaml-language-server: $schema=../../schema/spec.schema.json
title: Data-parallel bugs, planted
defaults:
  op: {nn.Linear: [8, 2]}
  inputs:
    x: {shape: [16, 8]}
  parallel: {mode: ddp}
tests:
  - name: batch norm sees one slice
    op: [{nn.Linear: [8, 4]}, {nn.BatchNorm1d: [4]}, nn.Tanh]

  # The ranks agree with each other, and Adam would hide the factor from the parameters.
  - name: a loss that sums over the batch
    train:
      loss: output.square().sum()
      optimizer: optim.Adam

  - name: random state that is never broadcast
    op: ddp_bugs.RandomFeatures

  - name: a layer that the loss does not use
    op: ddp_bugs.TwoHeads

  - name: a rank raises
    parallel: {mode: ddp, fault: {rank: 1, step: 2, action: raise}}
