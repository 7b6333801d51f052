"""Small logs in each format, written for these tests, with the figures that they should give."""

import json


def _lines(template, values):
    return "".join(template.format(step=step, value=value) + "\n" for step, value in values)


_STEPS = [1, 2, 3, 4, 5, 6]

MEGATRON = (
    "using world size: 16, data-parallel size: 8, context-parallel size: 1, "
    "tensor-model-parallel size: 2, pipeline-model-parallel size: 1\n"
    "  micro_batch_size ................................ 2\n"
    "  pipeline_model_parallel_size .................... 1\n"
    "  seq_length ...................................... 4096\n"
    "  tensor_model_parallel_size ...................... 2\n"
    "  use_distributed_optimizer ....................... True\n"
    " > number of parameters on (tensor, pipeline) model parallel rank (0, 0): 500000000\n"
    " > number of parameters on (tensor, pipeline) model parallel rank (1, 0): 500000000\n"
) + _lines(
    " iteration {step:8d}/     100 | consumed samples: 64 | elapsed time per iteration (ms): "
    "{value} | global batch size:    64 | lm loss: 9.1E+00 |\n"
    "    all-grads-sync .................................: (40.00, 50.00)\n"
    "[timer.py:199:stop] epoch=0/micro_step=1/global_step={step}, RunningAvgSamplesPerSec=900.0, "
    "CurrSamplesPerSec=900.0, MemAllocated=1GB",
    zip(_STEPS, [9000.0, 2000.0, 2010.0, 1990.0, 2000.0, 2000.0], strict=True),
)

DEEPSPEED = (
    "[launch.py:164:main] dist_world_size=8\n"
    "[config.py:1003:print]   gradient_accumulation_steps .. 2\n"
    "[config.py:1003:print]   train_batch_size ............. 64\n"
    "[config.py:1003:print]   train_micro_batch_size_per_gpu  4\n"
    "[config.py:1003:print]   world_size ................... 8\n"
    "[config.py:1003:print]   zero_optimization_stage ...... 2\n"
) + _lines(
    "[timer.py:264:stop] epoch=0/micro_step=2/global_step={step}, RunningAvgSamplesPerSec=90.5, "
    "CurrSamplesPerSec={value}, MemAllocated=5GB",
    zip(_STEPS, [20.0, 128.0, 127.0, 129.0, 128.0, 128.0], strict=True),
)

TORCHTITAN = (
    "[rank0]:INFO - see https: //example.org\n"
    "[rank0]:INFO - Building device mesh with parallelism: pp=1, dp_replicate=2, dp_shard=4, "
    "cp=1, tp=2, ep=4, etp=1\n"
    "[rank0]:INFO - \x1b[34mModel llama3 8B \x1b[31msize: 8,030,261,248 total parameters\x1b[39m\n"
    "[rank0]:INFO - Trainer is initialized with local batch size 2, global batch size 16, "
    "gradient accumulation steps 1, sequence length 2048, total steps 100\n"
    "[rank0]:INFO - validate step:  2  loss:  7.1  memory: 1GiB(5%)  tps: 99,000\n"
) + _lines(
    "[rank0]:INFO - \x1b[31mstep: {step:2d}  \x1b[32mloss:  7.9  \x1b[34mtps: {value:,}  "
    "\x1b[35mmfu: 40.00%\x1b[39m",
    [(1, 300), (1, 300), (2, 4096), (2, 4096), (3, 4096), (3, 4096)],
)

MAXTEXT = (
    "Config param max_target_length: 2048\nConfig param per_device_batch_size: 4.0\n"
    + _lines(
        "completed step: {step}, seconds: {value[0]:.3f}, TFLOP/s/device: 100.0, "
        "Tokens/s/device: {value[1]:.3f}, total_weights: 65536, loss: 9.0",
        enumerate([(40, 204.8), (0.1, 81920), (2, 4096), (2, 4096)]),
    )
)

HUGGING_FACE = (
    "***** Running training *****\n"
    "  Instantaneous batch size per device = 8\n"
    "  Total train batch size (w. parallel, distributed & accumulation) = 1,024\n"
    "  Gradient Accumulation steps = 4\n"
    "  Total optimization steps = 500\n"
    " 10%|#         | 50/500 [01:40<15:00,  2.00s/it]\r"
    " 50%|#####     | 5/10 [00:01<00:01,  9.00it/s]\r"
    " 20%|##        | 100/500 [03:20<13:20,  2.00s/it]\n"
    "{'eval_runtime': 2.0, 'eval_samples_per_second': 9000.0}\n"
    "{'train_runtime': 1000.0, 'train_samples_per_second': 512.0, 'train_steps_per_second': 0.5}\n"
)


def _event(key, time=0, value=None, **metadata):
    event = {"time_ms": 1_000_000 + time, "key": key, "value": value, "metadata": metadata}
    return f":::MLLOG {json.dumps(event)}\n"


MLPERF = (
    _event("submission_platform", value="tpu-v4-32")
    + _event("global_batch_size", value=1024)
    + _event("run_start", 1000)
    + _event("train_samples", 1000, 100_000)
    + _event("eval_accuracy", 100_000, 0.7, epoch_num=8)
    + _event("run_stop", 101_000, status="success")
)

DLLOGGER_CONSOLE = (
    "DLL 2024-01-01 10:00:00.000001 - PARAMETER arch : resnet50  batch_size : 128  "
    "optimizer_batch_size : -1  world_size : 4 \n"
    + _lines(
        "DLL 2024-01-01 10:00:01.000001 - Epoch: 0 Iteration: {step}  train.loss : None None "
        "train.compute_ips : 9000.00 images/s train.total_ips : {value} images/s",
        zip(_STEPS, [50.0, 2048.0, 2048.0, 2048.0, 2048.0, 2048.0], strict=True),
    )
    + "DLL 2024-01-01 10:00:09.000001 - Summary: train.total_ips : 1500.00 images/s "
    "val.total_ips : 7000.00 images/s\n"
)

DLLOGGER_JSON = "".join(
    f"DLLL {json.dumps({'type': 'LOG', 'step': step, 'data': data})}\n"
    for step, data in [
        ("PARAMETER", {"world_size": 8, "batch_size": 32}),
        *(([0, step], {"loss": 2.0, "train_step_timing in s": 0.25}) for step in _STEPS),
    ]
)

HOROVOD = (
    "[1,0]<stdout>:Model: resnet50\n[1,0]<stdout>:Batch size: 32\n"
    "[1,0]<stdout>:Number of GPUs: 4\n"
    + _lines("[1,0]<stdout>:Iter #{step}: {value} img/sec per GPU", enumerate([99.0, 100.0, 101.0]))
    + "[1,0]<stdout>:Total img/sec on 4 GPU(s): 400.0 +-3.0\n"
)

TF_CNN = (
    "TensorFlow:  1.15\nModel:       resnet50\n"
    "Batch size:  256 global\n             64 per device\n"
    "Variables:   horovod\n"
    "10\timages/sec: 199.0 +/- 0.7 (jitter = 4.0)\t8.280\n"
    "20\timages/sec: 200.0 +/- 0.7 (jitter = 4.0)\t8.280\n"
    "total images/sec: 800.00\n"
)

NANOGPT = (
    "# torchrun --standalone --nproc_per_node=8 train.py\nbatch_size = 8\nblock_size = 1024\n"
    + "tokens per iteration will be: 65,536\n" * 2
    + "number of parameters: 123.50M\n"
    + _lines(
        "iter {step}: loss 3.1, time {value}ms, mfu 30.00%",
        [(0, 30000.0), *((step, 5500.0 if step == 50 else 500.0) for step in range(10, 101, 10))],
    )
)

TIMM = (
    "Training in distributed mode with multiple processes, 1 device per process."
    "Process 0, total 4, device cuda:0.\nModel resnet50 created, param count:25557032\n"
    + _lines(
        "Train: 0 [{step:>4d}/1251 (  0%)]  Loss: 6.9 (6.9)  Time: {value[0]:.3f}s, "
        "{value[1]:>7.2f}/s  (0.900s,  568.89/s)  LR: 1.0e-04  Data: 0.020 (0.100)",
        [(0, (8, 64)), (50, (0.25, 2048)), (100, (0.25, 2048)), (0, (4, 128))],
    )
    + "Test: [   0/48]  Time: 0.100 (0.100)  Loss:   6.8 ( 6.8)\n"
)

PADDLE = (
    "LAUNCH INFO ips: 127.0.0.1\n    |    PADDLE_TRAINERS_NUM        8      |\n"
    + _lines(
        "ppcls INFO: [Train][Epoch 1/9][Iter: {step}/50]loss: 7.0, batch_cost: 0.50000s, "
        "reader_cost: 0.01000, ips: {value} samples/s, eta: 1:00:00",
        [(step, "128.00000") for step in _STEPS],
    )
    + "ppcls INFO: [Eval][Epoch 1][Iter: 0/9]batch_cost: 0.10000s, reader_cost: 0.09, "
    "ips: 640.00000 images/sec\n" * 9
)

LIGHTNING = "All distributed processes registered. Starting with 4 processes\n" + "".join(
    f"Epoch 0:  {step}%|##        | {step}/100 [00:05<00:20,  {rate:.2f}it/s, v_num=0]\r"
    for step, rate in [(1, 0.2), (10, 2), (60, 4), (90, 4)]
)

VERL = (
    "(TaskRunner pid=7)  'data': {'max_prompt_length': 512,\n"
    "(TaskRunner pid=7)           'train_batch_size': 1024},\n"
    "(TaskRunner pid=7)  'reward_model': {'n_gpus_per_node': 2, 'nnodes': 0},\n"
    "(TaskRunner pid=7)  'trainer': {'n_gpus_per_node': 8,\n"
    "(TaskRunner pid=7)              'nnodes': 2},\n"
    "(TaskRunner pid=7) step:0 - val-core/gsm8k/reward/mean@1:0.5\n"
) + _lines(
    "\x1b[36m(TaskRunner pid=7)\x1b[0m step:{step} - training/global_step:{step} - "
    "timing_s/generate_sequences:28.0 - timing_s/gen:30.0 - timing_s/old_log_prob:8.0 - "
    "timing_s/update_actor:25.0 - timing_s/step:{value} - timing_per_token_ms/gen:0.1",
    zip(_STEPS, [90.0, 64.0, 63.5, 64.5, 64.0, 64.0], strict=True),
)

NANOCHAT = (
    "2026-01-01 10:00:00,000 - nanochat.common - INFO - Distributed world size: 4\n"
    "GPU: NVIDIA H100 80GB HBM3 | Peak FLOPS (BF16): 9.89e+14\n"
    "Number of parameters: 560,988,160\n"
    "Tokens / micro-batch / rank: 16 x 2048 = 32,768\n"
    "Total batch size 524,288 => gradient accumulation steps: 4\n"
    "Step 00000 | Validation bpb: 3.3\n"
    + _lines(
        "step {step:05d}/21400 (0.01%) | loss: 9.0 | lrm: 1.00 | dt: {value[0]:.2f}ms | "
        "tok/sec: {value[1]:,} | mfu: 46.00 | total time: 0.00m",
        enumerate([(20000, 6553), *[(1000, 131072)] * 4]),  # tok/sec of one micro-batch in four
    )
    + "Peak memory usage: 40960.00MiB\n"
)

OLMO = (
    "TrainConfig(model=ModelConfig(max_sequence_length=2048), global_train_batch_size=256, "
    "device_train_batch_size=16, device_train_microbatch_size=4)\n"
    "Total number of parameters: 1,176,764,416\n"
) + "".join(
    f"2024-01-01 10:00:{4 * step:02}.125\tnode:0\tolmo.train:967\tINFO\t[step={step}/90,epoch=0]\n"
    f"    throughput/total_tokens={524288 * step:,}\n"
    "    throughput/device/tokens_per_second=8,192\n"
    "    throughput/device/batches_per_second=0.2500\n"
    "    System/Peak GPU Memory (MB)=42,000\n"
    for step in _STEPS
)

OLMO_CORE = (
    "NumpyDataLoaderConfig(global_batch_size=262144), sequence_length=4096, "
    "rank_microbatch_size=8192\n"
    "Built 3D device mesh with shape (dp_replicate=2, dp_shard=4, tp=2)\n"
    "Building transformer with 1,279,395,840 total params, 1,073,874,944 non-embedding params\n"
) + _lines(
    "INFO\t[step={step}/9000,epoch=1,eta=3h]\n"
    "    gpu_memory/GPU reserved mem (GiB)=50.00\n"
    "    throughput/device/MFU=41.00\n"
    "    throughput/device/MFU (actual avg)=20.00\n"
    "    throughput/device/TPS=8,192\n"
    "    throughput/device/TPS (actual avg)=4,000\n"
    "    throughput/device/data loading (s)=0.0300\n"
    "    throughput/total tokens={value:.3f}B",
    [(step, step * 262144 / 1e9) for step in range(5000, 5060, 10)],
)


def json_lines(records):
    """A line of JSON for each record."""
    return "".join(json.dumps(record) + "\n" for record in records)


MMCV_JSON = json_lines(
    [
        {
            "env_info": "CUDA available: True\nGPU 0,1,2,3: NVIDIA A100-SXM4-40GB\n",
            "config": "data = dict(\n    samples_per_gpu=2)\n"
            "optimizer_config = dict(cumulative_iters=2)\ngpu_ids = range(0, 8)\n",
        },
        *(
            {"mode": mode, "epoch": 1, "iter": 50 * step, "lr": 0.02, "memory": 4096}
            | {"data_time": 0.01, "time": time}
            for mode, time, steps in (("train", 0.25, _STEPS), ("val", 0.05, range(9)))
            for step in steps
        ),
    ]
)


def swift_entry(step, elapsed, **more):
    """One entry of ms-swift's log, `elapsed` seconds after the start."""
    return (more or {"loss": 1.0}) | {
        "global_step/max_steps": f"{step}/900",
        "elapsed_time": f"{elapsed // 60}m {elapsed % 60}s" if elapsed >= 60 else f"{elapsed}s",
        "train_speed(iter/s)": round(step / elapsed, 6),
    }


SWIFT = "[INFO:swift] rank: 0, local_rank: 0, world_size: 16, local_world_size: 8\n" + "".join(
    f"{swift_entry(step, 40 + 5 * step)}\n" for step in (1, 20, 40, 60, 80)
)

# Each log, and what its one run must hold.
TRAINING = {
    "Megatron-LM": (
        MEGATRON,
        {"devices": 16, "step_time": 2, "throughput": 32, "model_parallel": 2, "accumulation": 4}
        | {"sharding": "zero1", "params": 1e9, "sync_time": 0.05, "sequence_length": 4096}
        | {"tensor_parallel": 2, "pipeline_parallel": 1, "framework": "megatron"},
    ),
    "DeepSpeed": (
        DEEPSPEED,
        {"devices": 8, "throughput": 128, "step_time": 0.5, "sharding": "zero2", "accumulation": 2},
    ),
    "torchtitan": (
        TORCHTITAN,
        {"devices": 16, "throughput": 65536, "unit": "tokens/s", "step_time": 0.5, "mfu": 0.4}
        | {"model_parallel": 2, "shard_size": 8, "params": 8030261248}
        | {"tensor_parallel": 2, "context_parallel": 1, "expert_parallel": 4},
    ),
    "MaxText": (MAXTEXT, {"devices": 8, "throughput": 32768, "unit": "tokens/s", "step_time": 2}),
    "Hugging Face Trainer": (
        HUGGING_FACE,
        {"devices": 32, "throughput": 512, "step_time": 2, "global_batch": 1024},
    ),
    "MLPerf": (MLPERF, {"devices": 16, "throughput": 8000, "global_batch": 1024}),
    "DLLogger": (DLLOGGER_CONSOLE, {"devices": 4, "throughput": 2048, "step_time": 0.25}),
    "DLLogger JSON": (DLLOGGER_JSON, {"devices": 8, "throughput": 1024, "step_time": 0.25}),
    "Horovod": (HOROVOD, {"devices": 4, "throughput": 400, "batch_per_device": 32}),
    "tf_cnn_benchmarks": (TF_CNN, {"devices": 4, "throughput": 800, "global_batch": 256}),
    "nanoGPT": (
        NANOGPT,
        {"devices": 2, "step_time": 0.5, "throughput": 131072, "unit": "tokens/s", "mfu": 0.3}
        | {"accumulation": 4, "params": 123.5e6, "stall_share": 5 / 55},
    ),
    "timm": (TIMM, {"devices": 4, "throughput": 2048, "global_batch": 512, "data_time": 0.02}),
    "PaddleClas": (
        PADDLE,
        {"devices": 8, "throughput": 1024, "batch_per_device": 64, "data_time": 0.01},
    ),
    "Lightning": (LIGHTNING, {"devices": 4, "step_time": 0.25}),
    "verl": (
        VERL,
        {"devices": 16, "nodes": 2, "step_time": 64, "throughput": 16, "unit": "prompts/s"},
    ),
    "nanochat": (
        NANOCHAT,
        {"devices": 4, "step_time": 1, "throughput": 524288, "unit": "tokens/s", "mfu": 0.46}
        | {"global_batch": 256, "accumulation": 4, "params": 560988160, "memory": 40 * 2**30},
    ),
    "OLMo": (
        OLMO,
        {"devices": 16, "throughput": 131072, "step_time": 4, "accumulation": 4, "memory": 42e9},
    ),
    "OLMo, core": (
        OLMO_CORE,
        {"devices": 16, "throughput": 131072, "step_time": 2, "tensor_parallel": 2, "mfu": 0.41}
        | {"batch_per_device": 2, "accumulation": 4, "data_time": 0.03, "params": 1279395840},
    ),
    "MMEngine JSON": (
        MMCV_JSON,
        {"devices": 8, "step_time": 0.5, "global_batch": 32, "data_time": 0.02, "memory": 2**32},
    ),
    "ms-swift": (SWIFT, {"devices": 16, "step_time": 5}),
}

SIZES = (1024, 2**20, 2**30)


def seconds(size):
    """The time of every sample all-reduce."""
    return 20e-6 + size / 100e9


def nccl(ranks=4, hosts=2, *, name="all_reduce_perf", factor=None, old=False, wrong=0):
    """One nccl-tests table. `factor` is busbw / algbw, and `name` is left out if it is empty."""
    factor = 2 * (ranks - 1) / ranks if factor is None else factor
    text = f"# Collective test starting: {name}\n" if name and not old else ""
    text += "# nThread 1 nGpus 1 minBytes 1024 maxBytes 1073741824 step: 2(factor)\n"
    for rank in range(ranks if hosts else 0):
        group = "" if old else "Group  0 "
        text += f"#  Rank {rank:2} {group}Pid 77 on  node{rank * hosts // ranks} device  0\n"
    root, check = ("", "error") if old else ("root", "#wrong")
    text += f"#  size  count  type  redop  {root}" + f"  time  algbw  busbw {check}" * 2 + "\n"
    for size in (0, *SIZES):
        speed = size / seconds(size) / 1e9
        half = f"{seconds(size) * 1e6:9.2f} {speed:7.2f} {speed * factor:7.2f}  "
        half += "2e-07" if old else f"{wrong}"
        text += f"{size:12} {size // 4:12}     float     sum  {'' if old else '-1'} {half} {half}\n"
    return text + "# Avg bus bandwidth    : 25.0\n"


OSU = "# OSU MPI Allreduce Latency Test v7.3\n# Datatype: MPI_INT.\n# Size  Avg Latency(us)\n" + (
    "".join(f"{size:<12}{seconds(size) * 1e6:18.2f}\n" for size in SIZES)
)


def nccl_report():
    """What `-J` writes for two processes of four devices each."""

    def half(size):
        speed = size / seconds(size) / 1e9
        return {
            "time": seconds(size) * 1e6,
            "alg_bw": speed,
            "bus_bw": speed * 1.75,
            "nwrong": None,
        }

    devices = [{"rank": 4 * node, "group": 0, "hostname": f"node{node}"} for node in range(2)]
    return {
        "args": ["./build/all_reduce_perf", "-g", "4"],
        "env": ["API_TOKEN=hunter2"],
        "nccl_version": 22902,
        "config": {"nthreads": 1, "ngpus": 4, "devices": devices},
        "results": [
            {"size": size, "redop": "sum", "root": "    -1"}
            | {"out_of_place": half(size), "in_place": half(size)}
            for size in SIZES
        ],
    }
