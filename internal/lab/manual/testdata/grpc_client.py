"""Prints what tritonclient's gRPC client makes of the server at the given address."""
import sys

import tritonclient.grpc as triton

client = triton.InferenceServerClient(sys.argv[1], channel_args=[("grpc.enable_http_proxy", 0)])
print(
    f"live={client.is_server_live()} ready={client.is_server_ready()}",
    f"iris={client.is_model_ready('iris')} v1={client.is_model_ready('iris', '1')}",
    f"v2={client.is_model_ready('iris', '2')} other={client.is_model_ready('org/other')}",
)
