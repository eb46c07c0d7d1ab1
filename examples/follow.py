"""Keeps a dict equal to lake/prices, resuming where it left off. It prints:

{'coffee': 4.0, 'tea': 3.0}
{'tea': 3.5}
"""

import tarn

prices = tarn.create("lake/prices", {"item": "STRING", "price": "DOUBLE"}, key="item")
copy: dict[str, float] = {}


def catch_up() -> None:
    for batch in prices.follow(consumer="copy", until_end=True):
        for change in batch.to_pylist():
            if change["_op"] == "-D":
                copy.pop(change["item"], None)
            else:
                copy[change["item"]] = change["price"]
    print(copy)


prices.upsert({"item": ["tea", "coffee"], "price": [3.0, 4.0]})
catch_up()
prices.upsert([{"item": "tea", "price": 3.5}])
prices.delete(["coffee"])
catch_up()
