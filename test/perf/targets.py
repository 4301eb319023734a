# SPDX-License-Identifier: BSD-3-Clause
"""The speed targets. The rows of a group share runs, and a group's runs are made in turn.

A row posts one request a call, as UCX does, unless its peer batches too. Against UCX, the
receiver of a SEND reads its data.
"""

from dataclasses import dataclass

import paths
import probes
import sharing
from network import Route
from probes import Probe

MIB = 1 << 20
BURST = "-l 32 -Q 32"
STREAMS = "--streams 50 -t 16"
LATENCY, RATE, BANDWIDTH = "p50_us", "msg_per_s", "gbit_per_s"


@dataclass(frozen=True)
class Row:
    """`key` of our run, divided by that of `base` if there is one, against the bounds."""

    name: str
    ours: Probe
    key: str
    base: Probe | None = None
    must: float | None = None
    aim: float | None = None
    base_key: str | None = None

    @property
    def higher_is_better(self) -> bool:
        return self.key in (RATE, BANDWIDTH, "link_share", "tcp_share", "fairness")

    @property
    def bursts(self) -> bool:
        return any(BURST in str(argument) for argument in self.ours.arguments)


def plv(arguments: str, label: str = "") -> Probe:
    return Probe(label, probes.plv, (arguments,))


def ucx(test: str, size: int, count: int, transport: str = "sm") -> Probe:
    return Probe(f"UCX {transport} {test}", probes.ucx, (transport, test, size, count))


def under_ucx(name: str, test: str, size: int, count: int, key: str, must: float,
              aim: float) -> Row:
    """UCX under plv-run on udp, against the same UCX on TCP."""
    return Row(f"ucx-{test}-{name}", Probe("", probes.ucx, ("rc", test, size, count)), key,
               ucx(test, size, count, "tcp"), must, aim)


def drop_in(name: str, test: str, flags: str, count: int, key: str, must: float,
            memory: str = "", aim: float | None = None) -> Row:
    """Stock perftest under plv-run, against plv-bench with the same flags."""
    return Row(f"compat-{test}-{name}", Probe("", probes.perftest, (test, flags, count)), key,
               plv(f"{test} -d shm {flags} {memory}", f"plv-bench {memory}".strip()), must, aim)


LINE = Probe("cache line", probes.floor, ("line",))
MEMCPY = Probe("memcpy", probes.floor, ("memcpy",))
ERDMA = Probe("", probes.erdma)
INCAST = Probe("plain RC", probes.incast)
TAG_RATE = ucx("tag_bw", 8, 3_000_000)
TAG_BANDWIDTH = ucx("tag_bw", MIB, 3000)
TAG_FROM_MALLOC = Probe("UCX sm tag_bw, from malloc", probes.ucx,
                        ("sm", "tag_bw", MIB, 3000, True))
PUT_RATE = ucx("ucp_put_bw", 8, 4_000_000)
SEND_LATENCY = plv("send_lat -d shm -s 8 --read-data", "busy p50")
WRITE_LATENCY = plv("write_lat -d shm -s 8")
SEND_RATE = plv(f"send_bw -d shm -s 8 {BURST}", "one QP, in bursts")
SEND_BANDWIDTH = plv("send_bw -d shm -s 1M --read-data")
TCP_LATENCY = Probe("TCP, polling", paths.sockperf, (64,))
ETH_BULK = "write_bw -d eth -s 1M -m 4096"
ETH_1500 = "-d eth,mtu=1500 -s 1M"
ETH_BANDWIDTH = plv(ETH_BULK, "no loss")
ETH_BURSTS = plv(f"write_bw -d eth -s 64 {BURST}", "in bursts")
UDP_RATE = plv("write_bw -d udp -s 8")


def send_latency_row(name: str, size: int, count: int) -> Row:
    ours = plv(f"send_lat -d shm -s {size} --read-data", SEND_LATENCY.label)
    return Row(f"shm-send_lat-{name}", ours, LATENCY, ucx("ucp_am_lat", size, count), 1, 0.8)


def tail_rows(device: str) -> list[Row]:
    """On a fixed schedule, a stall counts for every message that it delays."""
    test = f"send_lat -d {device} -s 8 --read-data"
    paced = plv(f"{test} --rate 100k", "own p50")
    return [
        Row(f"{device}-tail-p99", paced, "p99_us", paced, aim=2, base_key=LATENCY),
        Row(f"{device}-tail-p99.9", paced, "p999_us", paced, aim=5, base_key=LATENCY),
        Row(f"{device}-tail-after-idle", plv(f"{test} --gap 100ms -n 7"), LATENCY,
            plv(test, "busy p50"), 2 if device == "shm" else None, 1.2),
    ]


def dc_rows(device: str) -> list[list[Row]]:
    """DC against RC: to one target, and with a change of target at every request."""
    def row(name: str, test: str, key: str, must: float, aim: float | None = None,
            more: str = "") -> Row:
        command = f"{test} -d {device} -s 8"
        return Row(f"dc-{device}-{name}", plv(f"{command} -c DC{more}"), key, plv(command, "RC"),
                   must, aim)

    # Streams share no packet, so each is a connection, as each of many RC QPs is.
    streams = row("50-streams", "write_bw", RATE, 0.8, 1.2, f" -q 1000 {STREAMS}")
    return [
        [row("send_lat-8", "send_lat", LATENCY, 1.2)],
        [row("send_bw-8", f"send_bw {BURST}", RATE, 0.8)],
        [row("write_bw-8", f"write_bw {BURST}", RATE, 0.8)],
        [row("1000-targets", "write_bw", RATE, 0.8, 1.2, " -q 1000"), streams,
         Row(f"{streams.name}-1000-qps", streams.ours, RATE,
             plv(f"write_bw -d {device} -s 8 -q 1000", "1,000 RC QPs"), aim=1)],
    ]


def sharing_rows(device: str) -> list[Row]:
    run = Probe("one poller", sharing.measure, (device,))
    return [Row(f"pollers-{device}-shared-lines", run, "shared_lines", must=0),
            Row(f"pollers-{device}-instructions", run, "instructions", run, 1.05, 1,
                base_key="alone_instructions")]


def channel_rows(device: str, transport: str, count: int) -> list[list[Row]]:
    """plv-bench does not write what it sends. Nor does a claim, but a copy must."""
    def ours(*arguments: object) -> Probe:
        return Probe("", probes.channel, (arguments[0], device, *arguments[1:]))

    def raw(test: str, size: int) -> Probe:
        return plv(f"{test} -d {device} -s {size}", test)

    name = f"channel-{device}"
    return [
        [Row(f"{name}-lat-8", ours("lat", 8, "copy"), LATENCY, raw("send_lat", 8), 1.1)],
        [Row(f"{name}-lat-1k", ours("lat", 1024, "claim"), LATENCY, raw("send_lat", 1024), 1.1),
         Row(f"{name}-lat-1k-copy", ours("lat", 1024, "copy"), LATENCY, raw("send_lat", 1024),
             aim=1.1)],
        [Row(f"{name}-bw-8", ours("bw", 8, "copy"), RATE, ucx("ucp_am_bw", 8, count, transport),
             1.5)],
        [Row(f"{name}-bw-1m", ours("bw", MIB, "claim"), BANDWIDTH, raw("write_bw", MIB), 0.9)],
    ]


def against_release(name: str, arguments: str, key: str, must: float) -> list[Row]:
    return [Row(f"release-{name}", plv(arguments), key,
                Probe("last release", probes.released_plv, (arguments,)), must)]


def instruction_row(device: str, operation: str) -> Row:
    ours, base = (Probe(label, probes.instructions, (library, device, operation))
                  for label, library in (("", probes.BUILD), ("last release", probes.RELEASE)))
    return Row(f"release-{device}-{operation}-count", ours, "instructions", base, 1.02)


def counters_row(device: str, operation: str) -> Row:
    """What each QP's counters cost, against the same library built without them."""
    ours, base = (Probe(label, probes.instructions, (library, device, operation))
                  for label, library in (("", probes.BUILD), ("no counters", probes.UNCOUNTED)))
    return Row(f"counters-{device}-{operation}", ours, "instructions", base, 1.02)


def crowd_rows(device: str, trouble: str, count: int) -> list[Row]:
    """Round trips to a healthy peer beside those in trouble, over the same run's before them."""
    run = Probe("alone", probes.isolated, ("crowd", "measure", device, "rc", trouble, count))
    return [Row(f"{device}-{count}-{trouble}-{name}", run, key, run, must, base_key=f"alone_{key}")
            for name, key, must in (("rate", RATE, 0.8), ("p99", "p99_us", 2))]


def scale_rows(device: str) -> list[Row]:
    """CPU time and memory for each unit at full size, over those at a tenth of it."""
    sizes = [("qps", "qps", 10_000), ("regions", "mrs", 100_000),
             ("region", "mr-10g", 10240 * MIB), ("message", "msg-1g", 1024 * MIB)]
    return [Row(f"scale-{device}-{name}-{key}",
                Probe("", probes.growth, (scenario, device, amount)), key, must=must)
            for scenario, name, amount in sizes for key, must in (("time", 2), ("memory", 1.5))]


def against_tcp(name: str, route: Route | None, length: str, seconds: int, must: float,
                aim: float | None = None) -> list[list[Row]]:
    """1 MiB messages at MTU 1500, against one CUBIC stream in the same direction."""
    return [[Row(f"net-{name}-{test}", Probe("", paths.plv, (route, f"{test} -s 1M {length}")),
                 BANDWIDTH, Probe("TCP", paths.iperf, (route, test == "read_bw", seconds)),
                 must, aim)] for test in ("write_bw", "read_bw")]


def beside_tcp(test: str) -> list[Row]:
    run = Probe("", paths.shared, (Route(mbit=200, rtt_ms=10), test, 60))
    return [Row(f"net-shared-{test}{suffix}", run, key, must=0.3, aim=0.45)
            for suffix, key in (("", "link_share"), ("-tcp", "tcp_share"))]


def incast_rows(senders: int, *settings: str) -> list[Row]:
    run = Probe("", probes.shape, ("incast", f"senders={senders}", *settings))
    return [Row(f"sim-{senders}-senders-link-share", run, "link_share", must=0.9),
            Row(f"sim-{senders}-senders-fairness", run, "fairness", must=0.95)]


# Counts, which one run settles.
COUNTS = [
    # By callgrind, for an 8 B inline WRITE or a completion in bursts of 32, the API call included.
    Row("erdma-post-instructions", ERDMA, "post_instructions", must=50),
    Row("erdma-poll-instructions", ERDMA, "poll_instructions", must=30),
    Row("erdma-doorbells-per-burst", ERDMA, "doorbells_per_burst", must=1),
    Row("erdma-table-bytes-per-page", ERDMA, "table_bytes_per_page", must=8.1),
    # Time per GiB at 10 GiB over that at 1 GiB: linear is 1, and quadratic 10.
    Row("erdma-registration-10g/1g", ERDMA, "registration_ratio", must=1.5),
    # Resident memory for each connected QP with default depths and a full receive queue.
    Row("shm-idle-qp-memory", Probe("", probes.idle_memory, (1000,)), "kib_per_qp", must=64),
    Row("tid-incast-link-share", INCAST, "link_share", must=0.9),
    Row("tid-incast-fairness", INCAST, "fairness", must=0.95),
    Row("tid-incast-drops", INCAST, "drops", INCAST, 0.1, base_key="rc_drops"),
    # Plain RC, simulated: senders to one port of 25 Gbit/s with a buffer of 128 KiB.
    *incast_rows(100, "ms=200"),
    *incast_rows(1000, "warm_up_ms=500", "ms=1000"),
    Row("dc-memory-1000-targets", Probe("", probes.initiator_memory, (f"DC {STREAMS}", 1000)),
        "kib_per_qp", Probe("RC", probes.initiator_memory, ("RC", 1000)), 0.05),
    *(row(device, operation) for row in (instruction_row, counters_row)
      for device in ("shm", "udp") for operation in ("send", "write")),
    # Of a device, its default poller and a CM with one idle connection, over 10 s.
    *(Row(f"{device}-idle-cpu", Probe("", probes.idle_cpu, (device,)), "cpu_percent", must=0.1)
      for device in ("shm", "udp")),
    # All that the larger of the two processes has.
    *(Row(f"channel-{device}-10000-idle", Probe("", probes.channel, ("idle", device, 10_000)),
          "megabytes", must=200) for device in ("shm", "udp")),
    # Of two pollers in one device. On eth, valgrind would take minutes to trace EAL's start.
    *sharing_rows("shm"),
    *sharing_rows("udp"),
    # Jain's index for eight processes and a receiver that takes 100 us for each message.
    *(Row(f"{device}-srq-fairness", Probe("", probes.isolated, ("shares", device, "rc", 1)),
          "fairness", must=0.95) for device in ("shm", "udp")),
    *(Row(f"scale-{device}-departures", Probe("", probes.growth, ("departures", device, 60_000)),
          "time", must=2) for device in ("shm", "udp", "eth")),
    *(row for device in ("shm", "udp", "eth", "emu") for row in scale_rows(device)),
]

GROUPS = [
    [
        send_latency_row("8", 8, 300_000),
        Row("shm-send_lat-8-1000-idle", plv("send_lat -d shm -s 8 --read-data --idle-qps 1000"),
            LATENCY, SEND_LATENCY, 1.1),
    ],
    [send_latency_row("64", 64, 300_000)],
    [send_latency_row("256", 256, 200_000)],
    [send_latency_row("1k", 1024, 200_000)],
    [send_latency_row("4k", 4096, 100_000)],
    tail_rows("shm"),
    tail_rows("eth"),
    [
        Row("shm-write_lat-8", WRITE_LATENCY, LATENCY, ucx("ucp_put_lat", 8, 500_000), 1, 0.9),
        Row("shm-write_lat-8-floor", WRITE_LATENCY, LATENCY, LINE, aim=1),
    ],
    [
        Row("emu-write_bw-8", plv("write_bw -d emu -s 8"), RATE, TAG_RATE, 0.2),
        Row("shm-send_bw-8-singly", plv("send_bw -d shm -s 8 -Q 1 --read-data"), RATE, TAG_RATE,
            1.5, 3),
    ],
    [Row("shm-send_bw-256-singly", plv("send_bw -d shm -s 256 -Q 1 --read-data"), RATE,
         ucx("tag_bw", 256, 1_500_000), 1.5, 3)],
    [Row("shm-send_bw-8-1000-qps", plv(f"send_bw -d shm -s 8 {BURST} -q 1000"), RATE, SEND_RATE,
         0.5, 0.8)],
    [Row("shm-write_bw-8-singly", plv("write_bw -d shm -s 8"), RATE, PUT_RATE, 2, 4)],
    [
        *(Row(f"shm-{test}-1m-malloc{suffix}", plv(f"{test} -d shm -s 1M --malloc{reads}"),
              BANDWIDTH, peer, 0.9, 1.2)
          for test, reads in (("write_bw", ""), ("send_bw", " --read-data"))
          for suffix, peer in (("", TAG_BANDWIDTH), ("-both", TAG_FROM_MALLOC))),
        Row("shm-send_bw-1m", SEND_BANDWIDTH, BANDWIDTH, TAG_BANDWIDTH, 1.1),
        Row("shm-send_bw-1m-memcpy", SEND_BANDWIDTH, BANDWIDTH, MEMCPY, aim=0.9),
        Row("shm-write_bw-1m", plv("write_bw -d shm -s 1M"), BANDWIDTH, MEMCPY, 0.9),
        Row("shm-read_bw-1m", plv("read_bw -d shm -s 1M"), BANDWIDTH, MEMCPY, 0.9),
    ],
    [
        Row("eth-write_bw-64", ETH_BURSTS, RATE, Probe("testpmd 128 B", probes.testpmd, (128,)),
            0.6, 0.9),
        Row("eth-write_bw-64-singly", plv("write_bw -d eth -s 64"), RATE, ETH_BURSTS, 0.7, 0.9),
    ],
    [
        Row("eth-write_bw-1m", ETH_BANDWIDTH, BANDWIDTH, MEMCPY, 0.3, 0.4),
        Row("eth-write_bw-1m-absolute", ETH_BANDWIDTH, BANDWIDTH, aim=100),
    ],
    *([Row(f"eth-{test}-1m-loss-{loss}", plv(f"{test} {ETH_1500} --loss {loss}"), BANDWIDTH,
           plv(f"{test} {ETH_1500}", "no loss"), must, aim)
       for loss, must, aim in ((1, 0.9, 0.97), (5, 0.7, 0.9))]
      for test in ("write_bw", "read_bw")),
    *([Row(f"eth-{test}-1m-mtu-1500", plv(f"{test} {ETH_1500}"), BANDWIDTH,
           plv(f"{test} -d eth -s 1M -m 4096", "MTU 4096"), 0.75, 0.9)]
      for test in ("write_bw", "read_bw")),
    [Row("eth-send_lat-8", plv("send_lat -d eth -s 8"), LATENCY, LINE, 10, 5)],
    [Row("udp-send_lat-8", plv("send_lat -d udp -s 8"), LATENCY,
         Probe("sockperf", probes.sockperf), 1.05, 0.95)],
    [
        Row("udp-write_bw-8-singly", UDP_RATE, RATE,
            plv(f"write_bw -d udp -s 8 {BURST}", "in bursts"), 0.5, 0.8),
        Row("udp-write_bw-8", UDP_RATE, RATE, ucx("tag_bw", 8, 30_000, "tcp"), 10, 25),
    ],
    [Row("udp-write_bw-1m", plv("write_bw -d udp -s 1M"), BANDWIDTH,
         ucx("tag_bw", MIB, 200, "tcp"), 2, 5)],
    # Behind routers a run is one round of a fixed count, as each round drains the path.
    *against_tcp("10ms", Route(mbit=200, rtt_ms=10), "-n 70", 3, 0.9),
    *against_tcp("50ms", Route(mbit=200, rtt_ms=50), "-n 120", 5, 0.9),
    *against_tcp("10ms-loss", Route(mbit=200, rtt_ms=10, loss_percent=1), "-n 50", 3, 5),
    beside_tcp("write_bw"),
    beside_tcp("read_bw"),
    *against_tcp("veth", None, "-D 1", 1, 0.8, 1.2),
    [Row("net-veth-send_lat-64", Probe("", paths.plv, (None, "send_lat -s 64 -D 0.5")), LATENCY,
         TCP_LATENCY, 0.85, 0.7),
     Row("net-veth-iface-send_lat-64", Probe("", paths.iface, ("send_lat -s 64 -D 0.5",)), LATENCY,
         TCP_LATENCY, 0.6, 0.4)],
    [under_ucx("8", "tag_lat", 8, 30_000, LATENCY, 0.9, 0.7)],
    [under_ucx("8", "tag_bw", 8, 100_000, RATE, 2, 10)],
    [under_ucx("1m", "tag_bw", MIB, 500, BANDWIDTH, 1, 2)],
    against_release("shm-send_lat-8", "send_lat -d shm -s 8", LATENCY, 1.02),
    against_release("shm-write_lat-8", "write_lat -d shm -s 8", LATENCY, 1.02),
    against_release("shm-send_bw-8", "send_bw -d shm -s 8", RATE, 0.98),
    against_release("shm-write_bw-8", "write_bw -d shm -s 8", RATE, 0.98),
    *(crowd_rows(device, trouble, count) for device in ("shm", "udp")
      for trouble in ("slow", "starved", "stopped", "killed", "absent")
      for count in (1, 100, 5000)),
    crowd_rows("eth", "absent", 5000),
    *([Row(f"pollers-{device}-rate", Probe("", probes.threads, (device, 2)), RATE,
           Probe("one thread", probes.threads, (device, 1)), 1.8, 2)]
      for device in ("shm", "udp", "eth")),
    *channel_rows("shm", "sm", 3_000_000),
    *channel_rows("udp", "tcp", 30_000),
    *dc_rows("shm"),
    *dc_rows("eth"),
    *dc_rows("udp"),
    *([Row(f"{device}-{test}-1m-tid", plv(f"{test} -d {device} -s 1M -m 4096 --tid"), BANDWIDTH,
           plv(f"{test} -d {device} -s 1M -m 4096", "plain RC"), 0.95)]
      for device in ("eth", "udp") for test in ("write_bw", "read_bw")),
    [drop_in("8", "send_lat", "-s 8", 200_000, LATENCY, 1.3, aim=1.1)],
    [drop_in("8", "write_lat", "-s 8", 200_000, LATENCY, 3, aim=1.5)],
    [drop_in("8", "send_bw", f"-s 8 {BURST}", 4_000_000, RATE, 0.5)],
    [drop_in("8-singly", "send_bw", "-s 8", 2_000_000, RATE, 0.5)],
    [drop_in("64k", "send_bw", "-s 65536", 30_000, RATE, 0.5),
     drop_in("64k-malloc", "send_bw", "-s 65536", 30_000, RATE, 0.5, "--malloc")],
]

# The rows of docs/reference/performance.md, in its order. Every missed target belongs here.
DOCUMENTED = {
    **{f"shm-send_lat-{name}": f"{size} SEND latency"
       for name, size in (("8", "8 B"), ("64", "64 B"), ("256", "256 B"), ("1k", "1 KiB"),
                          ("4k", "4 KiB"))},
    "shm-write_lat-8": "8 B WRITE latency",
    "shm-tail-after-idle": "8 B SEND latency after 100 ms of idle polling",
    "shm-send_bw-8-singly": "8 B SENDs, all signalled",
    "shm-send_bw-256-singly": "256 B SENDs, all signalled",
    "shm-write_bw-8-singly": "8 B WRITEs",
    "shm-send_bw-1m": "1 MiB SENDs",
    "shm-write_bw-1m": "1 MiB WRITEs",
    "shm-send_bw-1m-malloc": "1 MiB SENDs from malloc memory",
    "shm-send_bw-1m-malloc-both": "The same, with UCX's from there too",
    "shm-write_bw-1m-malloc": "1 MiB WRITEs from malloc memory",
    "shm-write_bw-1m-malloc-both": "The same, with UCX's from there too",
    "eth-send_lat-8": "8 B SEND latency",
    "eth-write_bw-64": "64 B WRITEs, 32 a call",
    "eth-write_bw-64-singly": "64 B WRITEs",
    "eth-write_bw-1m": "1 MiB WRITEs, MTU 4096",
    "eth-write_bw-1m-mtu-1500": "1 MiB WRITEs, MTU 1500",
    "eth-read_bw-1m-mtu-1500": "1 MiB READs, MTU 1500",
    **{f"eth-{test}_bw-1m-loss-{loss}": f"1 MiB {test.upper()}s, MTU 1500, {loss}% loss"
       for test in ("write", "read") for loss in (1, 5)},
    "udp-send_lat-8": "8 B SEND latency",
    "udp-write_bw-8-singly": "8 B WRITEs",
    "udp-write_bw-1m": "1 MiB WRITEs",
    "net-10ms-write_bw": "`udp`, 1 MiB WRITEs, 200 Mbit/s, 10 ms",
    "net-veth-write_bw": "`udp`, 1 MiB WRITEs, veth",
    "net-veth-read_bw": "`udp`, 1 MiB READs, veth",
    "net-veth-send_lat-64": "`udp`, 64 B SEND latency, veth",
    "net-veth-iface-send_lat-64": "`eth,iface=`, the same",
    "sim-100-senders-link-share": "100 simulated senders to one: their share of the link",
    "sim-100-senders-fairness": "Their Jain index",
    **{f"dc-{device}-{name}": what for device in ("shm", "eth", "udp")
       for name, what in (("1000-targets", "8 B WRITEs of a DCI, each to another of 1,000 targets"),
                          ("50-streams", "The same over 50 streams"))},
    **{f"pollers-{device}-rate": "Two threads, each with its own pollers"
       for device in ("shm", "eth", "udp")},
    **{f"channel-{device}-{name}": what for device in ("shm", "udp")
       for name, what in (("lat-8", "8 B latency"), ("lat-1k", "1 KiB latency, claimed"),
                          ("bw-8", "8 B messages"), ("bw-1m", "1 MiB messages, claimed"))},
    "compat-send_lat-8": "`ib_send_lat` under `plv-run` on `shm`, 8 B",
    "ucx-tag_lat-8": "UCX's 8 B latency under `plv-run` on `udp`",
    "udp-5000-slow-p99": "p99 round trip beside 5,000 slow peers",
}
