# The files that this names are made by test_running.py.
vars: {least: -1}
x-row: &row {values: [[0.1, 0.7, 0.2]]}
tests:
  - name: "passed: an image has its channels first, from 0 to 1"
    op: x[0, :, 0, 0] * 255
    inputs: {x: {file: colour.png}}
    checks:
      - expect: {equals: [10, 200, 30]}
      - expect: {of: x, shape: [1, 3, 2, 4]}
  - name: "passed: a photo is turned upright"
    op: x
    inputs: {x: {file: turned.png}}
    checks:
      - expect: {shape: [1, 3, 4, 2]}
      - expect:
          of: output[0, 0, 0]
          equals: [0, 1]
  - name: "passed: resize, channels and normalize"
    op: x
    cases:
      - {image: {file: colour.png, resize: [3, 5], normalize: imagenet}, shape: [1, 3, 3, 5], first: (10 / 255 - 0.485) / 0.229}
      - {image: {file: colour.png, resize: 6, channels: 4}, shape: [1, 4, 6, 6], first: 10 / 255}
      - {image: {file: colour.png, channels: 1, normalize: {mean: 1, std: 0.5}}, shape: [1, 1, 2, 4], first: (124 / 255 - 1) * 2}
      - {image: {file: colour.png, dtype: uint8}, shape: [1, 3, 2, 4], first: 10}
      - {image: {file: deep.png}, shape: [1, 3, 2, 2], first: 40000 / 65535}
      - {image: {file: palette.gif}, shape: [1, 3, 2, 4], first: 10 / 255}
    inputs: {x: $image}
    checks:
      - expect: {shape: $shape}
      - expect: {of: "output.flatten()[0]", equals: $first}
  - name: "failed: a picture of another class"
    description: gives class 1 (score 0.7843), but the expected value is class 0, to which it gives the score 0.03922
    op: x.mean((2, 3))
    inputs: {x: {file: colour.png}}
    checks: [expect: {class: 0}]
  - name: "passed: sound"
    op: x
    inputs: {x: {file: stereo.wav}}
    checks:
      - expect: {shape: [2, 100]}
      - expect: {of: output.mean(1), equals: [0.5, -1]}
  - name: "error: a damaged file, even where an exception is expected"
    description: half.
    op: torch.sin
    matrix: {file: [half.png, half.wav]}
    inputs: {x: {file: $file}}
    checks: [raises: {type: Exception}]
  - name: "error: a setting for another kind of file"
    description: "`resize` is for an image"
    op: torch.sin
    inputs: {x: {file: stereo.wav, resize: 4}}
  - name: "error: a newer pickle protocol is not called damage"
    description: pickle protocol 4
    op: torch.sin
    inputs: {x: {file: protocol4.pt}}

  - name: "passed: columns"
    op: rows.prod(1)
    inputs: {rows: {file: table.csv, columns: [a, B (mg)]}}
    checks: [expect: {equals: {file: table.csv, columns: Product}}]
  - name: "error: a column with a gap"
    description: cell D3 (`Gap`) has no value
    op: torch.sin
    inputs: {x: {file: table.csv, columns: Gap}}
  - name: "error: no columns"
    description: It has `A`, `B (mg)`
    op: torch.sin
    inputs: {x: {file: table.csv}}
  - name: "error: fractions as whole numbers"
    description: has a fraction
    op: torch.sin
    inputs: {x: {file: table.csv, columns: B (mg), dtype: int64}}

  - name: "passed: decimals"
    op: x
    dtypes: [float32, float64]
    cases: [{x: 0.12344, y: 0.1234}, {x: 0.12345, y: 0.1235}, {x: 0.12345, y: 0.1234}, {x: 0.12336, y: 0.12344}, {x: 2.00004, y: 2}]
    inputs: {x: {values: $x}}
    checks: [expect: {equals: $y, decimals: 4}]
  - name: "failed: the last decimal is wrong"
    description: To 4 decimals; and not 0.1234.
    op: x
    dtypes: [float32, float64]
    matrix: {x: [0.123451, 0.123349, nan]}
    inputs: {x: {values: $x}}
    tolerance: {atol: 1}
    checks: [expect: {equals: 0.1234, decimals: 4}]
  - name: "failed: a rounded number is told about decimals"
    description: "write `decimals: 4` beside `equals`.\nThe tolerance is"
    op: torch.sigmoid
    inputs: {x: {values: 3}}
    checks: [expect: {equals: 0.9526}]
  - name: "failed: a plain wrong number"
    op: torch.sigmoid
    inputs: {x: {values: 3}}
    checks: [expect: {equals: 0.9506}]
  - name: "passed: classes"
    op: x
    cases:
      - {x: *row, class: 1}
      - {x: {values: [[0, 1], [1, 0]]}, class: [1, 0]}
      - {x: {dict: {hidden: {shape: [3]}, logits: *row}}, class: 1}
      - {x: {values: [[[[0, 0, 0]], [[1, 1, 1]]]]}, class: 1}
    inputs: {x: $x}
    checks: [expect: {class: $class}]
  - name: "failed: no class has won"
    op: x
    matrix: {scores: [[1, 1], [nan, 0], [[1, 0], [0, 1]]]}
    inputs: {x: {values: $scores}}
    checks: [expect: {class: 0}]
  - name: "error: no such class"
    description: the classes 0 to 2
    op: x
    matrix: {class: [3, -1, 0.5, cat]}
    inputs: {x: *row}
    checks: [expect: {class: $class}]
  - name: "passed: the same class from other scores"
    op: x.exp()
    inputs: {x: *row}
    checks: [matches: {op: x * 2, compare: class}]
  - name: "failed: another class than the reference"
    description: gives class 1; the reference is class 0
    op: x.exp()
    inputs: {x: *row}
    checks: [matches: {op: -x, compare: class}]

  - name: "passed: conditions"
    op: torch.sigmoid
    inputs: {x: {shape: [5]}}
    checks:
      - expect: output > 0
      - expect: 0 < output < 1
      - expect: output > $least
      - expect: x < 0 or not output < 0.5
      - expect: grad.x > 0 and output.isfinite()
  - name: "failed: a condition"
    description: does not hold in 1 of 3 entries (output[0, 1] is 0.7
    op: x
    inputs: {x: *row}
    checks: [expect: {holds: 0 < output < 0.5}]
  - name: "failed: NaN meets no condition"
    op: x.log()
    inputs: {x: {values: [-1]}}
    checks: [expect: output < 1]
  - name: "failed: a condition sees the inputs as they were"
    op: x.sub_(1)
    inputs: {x: {shape: [3], requires_grad: false}}
    checks: [expect: output >= x]
  - name: "error: a number is no condition"
    description: is not true or false
    op: torch.sin
    inputs: {x: *row}
    checks: [expect: output.sum()]
  - name: "error: a condition on no entries"
    op: torch.sin
    inputs: {x: {shape: [0]}}
    checks: [expect: output > 0]

  - name: "passed: here"
    op: x
    cases:
      - x: {np.load: [$here/ones.npy]}
      - x: {file: $here/ones.npy}
      - x:
          formula: np.load("$here/ones.npy")
      - x:
          formula: np.load($here + "/ones.npy")
    inputs: {x: $x}
    checks: [expect: {equals: [1, 1]}]
  - name: "passed: a variable called here"
    op: x
    cases: {here: 2}
    inputs: {x: {values: $here}}
    checks: [expect: {equals: 2}]
  - name: "passed: sum keeps its meaning, with a warning"
    description: adds along the first axis only
    op: x
    inputs: {x: {shape: [2, 3], fill: ones}}
    checks: [expect: {of: sum(output), equals: [2, 2, 2]}]
  - name: "error: a spreadsheet's SUM"
    description: Did you mean `torch.sum`?
    op: SUM(x)
    inputs: {x: *row}
