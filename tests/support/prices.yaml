# Stands for the prices.yaml of the commands in the docs.
small-model: {input: 0.15, output: 0.60}
