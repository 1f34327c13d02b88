#!/bin/bash
# A Slurm script for two nodes of eight GPUs, with one torchrun on each.
#   kubectl gpujob sbatch examples/torchrun.sh --image pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime --follow
#SBATCH --job-name=all-reduce
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
#SBATCH --time=10

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=$((20000 + SLURM_JOB_ID % 10000))

program='
import os, torch, torch.distributed as dist
cuda = torch.cuda.is_available()
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if cuda else "gloo")
total = torch.tensor([dist.get_rank() + 1], device="cuda" if cuda else "cpu")
dist.all_reduce(total)
print(f"process {dist.get_rank()} of {dist.get_world_size()}: sum {total.item()}\n", end="", flush=True)
dist.destroy_process_group()
'

srun --kill-on-bad-exit torchrun --nnodes "$SLURM_NNODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$head:$port" \
    --no-python python -c "$program"
