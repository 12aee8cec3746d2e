width: 4
train: {lr: 1e-2}
