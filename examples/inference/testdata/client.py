"""Prints what tritonclient makes of the server at the given address."""
import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

client = triton.InferenceServerClient(sys.argv[1])
flowers = triton.InferInput("flowers", [2, 4], "FP32")
flowers.set_data_from_numpy(np.array([[5.1, 3.5, 1.4, 0.2], [6.3, 3.3, 6.0, 2.5]], dtype=np.float32), binary_data=False)
try:
    result = ",".join(client.infer("iris", [flowers]).as_numpy("species"))
except InferenceServerException as e:
    result = e.status()
print(
    f"server={client.get_server_metadata()['name']}",
    f"live={client.is_server_live()} ready={client.is_server_ready()}",
    f"iris={client.is_model_ready('iris')} v1={client.is_model_ready('iris', '1')}",
    f"v2={client.is_model_ready('iris', '2')} other={client.is_model_ready('org/other')} infer={result}",
)
