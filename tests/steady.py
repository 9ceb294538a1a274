"""A benchmark that starts at once and does what its flags say."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--rate", default="100", help="a number, or $NAME for a variable's value")
parser.add_argument("--pause", type=float, default=0.02)
parser.add_argument("--count", type=int, default=10**6)
parser.add_argument("--exit", type=int, default=0)
parser.add_argument("--say", default="")
parser.add_argument("--hold", type=Path, help="after one rate, wait until this file exists")
parser.add_argument("--pids", type=Path, help="start a stubborn family, and list it in this folder")
parser.add_argument("--show", action="append", default=[], help="print this variable")
args = parser.parse_args()

if args.pids:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    children = [subprocess.Popen(["sleep", "600"], start_new_session=new) for new in (False, True)]
    args.pids.mkdir(exist_ok=True)
    for pid in (os.getpid(), os.getppid(), *(child.pid for child in children)):
        (args.pids / str(pid)).touch()
for name in args.show:
    print(f"{name}={sorted(os.sched_getaffinity(0)) if name == 'cores' else os.environ.get(name)}")
if args.say:
    print(args.say, file=sys.stderr)
for _ in range(args.count):
    print(json.dumps({"rate": float(os.path.expandvars(args.rate))}), flush=True)
    time.sleep(args.pause)
    while args.hold and not args.hold.exists():
        time.sleep(0.02)
sys.exit(args.exit)
