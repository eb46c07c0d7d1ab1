"""Creates lake/planes, looks a plane up and joins flights to the planes. It prints:

{'tailnum': 'N2', 'seats': 182}
[182, None, 149]
"""

import tarn

planes = tarn.create("lake/planes", {"tailnum": "STRING", "seats": "INT"}, key="tailnum")
planes.upsert({"tailnum": ["N1", "N2"], "seats": [149, 182]})
print(planes.get("N2"))

flights = {"flight": [1545, 725, 1141], "tailnum": ["N2", "N9", "N1"]}
print(planes.join(flights, on="tailnum")["seats"].to_pylist())
