# yaml-language-server: $schema=../schema/spec.schema.json
title: Tables and images
tests:
  - name: softplus gives the values in the table
    op: F.softplus
    cases: {file: data/softplus.csv, id: Point}
    inputs:
      input: {values: $input}
    options: {beta: $sharpness_beta}
    checks:
      - expect: {equals: $expected_output, decimals: 4}
      - expect: output > 0

  - name: the same, with whole columns as tensors
    op: F.softplus(x * beta) / beta
    inputs:
      x: {file: data/softplus.csv, columns: Input}
      beta: {file: data/softplus.csv, columns: Sharpness (beta)}
    checks:
      - expect:
          equals: {file: data/softplus.csv, columns: Expected output}
          decimals: 4

  - name: green is the strongest colour of each picture
    op: [{nn.AdaptiveAvgPool2d: [1]}, nn.Flatten]
    matrix:
      picture: {files: data/pictures/*.png}
    inputs:
      image: {file: $picture, resize: [12, 16]}
    checks:
      - expect: {class: 1}
      - invariant: {change: {image: mirror}, compare: class}
