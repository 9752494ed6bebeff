"""`python -m ppl devices`: list the OpenCL devices, and say which would be used."""

import argparse

from ppl.errors import BackendError
from ppl.messages.wording import in_bytes
from ppl.ocl.device import default_device, devices


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ppl")
    parser.add_subparsers(dest="command", required=True).add_parser("devices", help="list the OpenCL devices")
    parser.parse_args()
    for device in devices():
        print(f"{device.key}  {device.name} ({'GPU' if device.is_gpu else 'CPU'}, {device.platform})")
        print(f"     {device.compute_units} compute units, {in_bytes(device.memory)} of memory")
        print(f"     fp64: {'yes' if device.fp64 else 'no'}; self-test: {device.self_test() or 'passed'}")
    try:
        chosen = default_device()
    except BackendError as error:
        print(error)
        return 1
    print(f"Chosen: {chosen.key}  {chosen.name}. To choose another, set PYOPENCL_CTX to its number.")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
