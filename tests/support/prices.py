"""Price files."""

import json


def write_prices(directory, prices):
    """Write `prices`, which maps a model to its input and output price, and return the override that selects them."""
    path = directory / "prices.yaml"
    path.write_text(json.dumps({model: {"input": pair[0], "output": pair[1]} for model, pair in prices.items()}))
    return f"cost.price_file={path}"
