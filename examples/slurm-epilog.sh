#!/bin/bash
# A Slurm epilog that drains this node when `workbench health` fails it. In slurm.conf:
#
#     Epilog=/etc/slurm/slurm-epilog.sh
#
# As a Prolog, it also keeps the job off the node. slurmd runs it as root, with no PATH.
workbench=/opt/workbench/bin/workbench
export PATH=/usr/local/bin:/usr/bin:/bin

# Slurm names the job's own GPUs in these, and the check is for all of the node's.
unset CUDA_VISIBLE_DEVICES SLURM_JOB_GPUS SLURM_STEP_GPUS

# The site's file says what this node is built as, and what is waived.
[ -e /etc/workbench/site.yaml ] && export WORKBENCH_EXPECT=/etc/workbench/site.yaml

# On nodes that jobs do not share, add `--fail-on gpu_busy` to catch a process that a job left on a GPU.
report=$(timeout -k 5 30 "$workbench" health 2>&1)
status=$?
[ "$status" = 0 ] && exit 0

# A check that could not be made drains the node too. Its error is then the last line.
reason=$(grep -m 1 -E '^(FAIL|WARN) ' <<<"$report" || tail -n 1 <<<"$report")
scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="workbench health (exit $status): $reason"

# Only a Prolog that fails stops its job. An epilog that fails would add nothing but a reason of Slurm's own.
[ "$SLURM_SCRIPT_CONTEXT" != prolog_slurmd ]
