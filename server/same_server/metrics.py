"""Prometheus metrics, under vLLM's names where it has one."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from same_client.schemas import Job
from same_server.engine.engine import Engine

_SECONDS = tuple(base * 10.0**power for power in range(-3, 2) for base in (1, 1.5, 2.5, 5, 7.5))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, buckets=_SECONDS, registry=registry)

        self.prompt_tokens = counter("vllm:prompt_tokens", "Tokens of prompts.")
        self.cache_queries = counter("vllm:prefix_cache_queries", "Prompt tokens looked up.")
        self.cache_hits = counter("vllm:prefix_cache_hits", "Prompt tokens found in the cache.")
        self.finished = counter("vllm:request_success", "Answers completed.", "finished_reason")
        self.first_token = seconds("vllm:time_to_first_token_seconds", "To the first token.")
        self.between_tokens = seconds("vllm:inter_token_latency_seconds", "Between tokens.")
        self.whole_answer = seconds("vllm:e2e_request_latency_seconds", "To the last token.")
        self.requests = counter("same:requests", "Requests, by the task that answered.", "task")
        self.fallbacks = counter("same:gate_fallbacks", "Requests that fitted no task.")


class State(Collector):
    """Read when Prometheus asks, so that it costs nothing otherwise."""

    def __init__(
        self, engine: Engine, checkpoint: Callable[[], str], job: Callable[[], Job | None]
    ) -> None:
        self._engine, self._checkpoint, self._job = engine, checkpoint, job

    def collect(self) -> Iterator[Metric]:
        scheduler, gauge = self._engine.scheduler, GaugeMetricFamily
        pages, routes = scheduler.pages, scheduler.routes
        yield gauge("vllm:num_requests_running", "Answers in the batch.", len(scheduler.running))
        yield gauge("vllm:num_requests_waiting", "Answers queued.", len(scheduler.waiting))
        yield gauge(
            "vllm:kv_cache_usage_perc", "Pages in use, 0 to 1.", 1 - pages.free / pages.size
        )
        yield CounterMetricFamily("vllm:generation_tokens", "Of answers.", self._engine.generated)
        yield CounterMetricFamily("vllm:num_preemptions", "Pre-emptions.", scheduler.preemptions)
        yield CounterMetricFamily("same:guessed_tokens", "That took no step.", self._engine.guessed)
        yield gauge("same:routes_in_use", "Rows of the bank in use.", routes.size - routes.free)
        active = gauge("same:active_checkpoint", "What is being served.", labels=["checkpoint"])
        active.add_metric([self._checkpoint()], 1)
        yield active
        progress = gauge("same:job_progress", "Of the stage, 0 to 1.", labels=["task", "stage"])
        if (job := self._job()) and (now := job.progress):
            progress.add_metric([job.name, now.stage], now.done / (now.total or 1))
        yield progress
