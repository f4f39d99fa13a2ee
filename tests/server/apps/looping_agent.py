"""A Pydantic AI app that tries its two models for ever. It has the usual tracing, and knows nothing of the sidecar."""

import sys
import time

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

tracing = TracerProvider()
tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(tracing)
Agent.instrument_all()

mock = {"base_url": sys.argv[1], "api_key": "mock", "max_retries": 0}
primary = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=AsyncOpenAI(**mock)))
fallback = AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=AsyncAnthropic(**mock)))
agent = Agent(FallbackModel(primary, fallback), model_settings={"max_tokens": 256})

with trace.get_tracer("app").start_as_current_span("request"):
    while True:
        try:
            agent.run_sync("Where is my order?")
            break
        except FallbackExceptionGroup:
            time.sleep(0.2)
