from .api import (
    analyze_session as analyze_session,
    run_deep_analysis as run_deep_analysis,
    run_pipeline as run_pipeline,
)
from .core.errors import UsageError as UsageError
from .core.version import __version__ as __version__
from .live.dspy_lm import ManagedLM as ManagedLM
from .live.loops import LoopError as LoopError
from .live.manager import ContextManager as ContextManager
from .live.marks import as_result as as_result, pinned as pinned
from .live.overflow import ContextFullError as ContextFullError
from .live.savings import Savings as Savings
from .live.summaries import SummaryRequest as SummaryRequest
from .policies.base import Policy as Policy
from .policies.context import Context as Context, Cut as Cut
from .recorder.callback import CtxRotCallback as CtxRotCallback
from .recorder.store import CtxRotStore as CtxRotStore
from .stages.analyse.findings.model import Found as Found, Kind as Kind, Ledger as Ledger
from .stages.deep.errors import AnalysisError as AnalysisError
from .traces.model import Session as Session, Step as Step, ToolCall as ToolCall, Usage as Usage
from .traces.parsing.fields import Fields as Fields
from .traces.parsing.history import History as History
from .traces.reader import RecordReader as RecordReader, TranscriptReader as TranscriptReader
