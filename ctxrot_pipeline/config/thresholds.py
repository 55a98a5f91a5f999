"""The numbers in the rules that find, score and flag rot."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from ctxrot_pipeline.config.declaring import Count, Share, setting

Score = Annotated[float, Meta(ge=0, le=100)]


@dataclass(frozen=True)
class Thresholds:
    repetition: Share = setting(0.4, "A reply repeats the last if more of its 3-grams overlap.")
    flagged_streak: Count = setting(3, "Repeating replies in a row that flag a session.")
    placeholder_factor: Count = setting(
        3, "An output count is a placeholder if its text is this many times longer."
    )
    rot_curve_min_steps: Count = setting(10, "A session needs more steps to join the rot curve.")
    rot_curve_min_sessions: Count = setting(20, "Sessions that the rot curve needs.")
    loop_repeats: Annotated[int, Meta(ge=2, le=1000)] = setting(3, "Cycles that make a loop.")
    longest_cycle: Annotated[int, Meta(ge=1, le=50)] = setting(5, "Steps in the longest cycle.")
    error_run_steps: Count = setting(3, "Failing steps in a row that make an error run.")
    retry_within_steps: Count = setting(3, "Steps within which a failed call counts as retried.")
    collapse_steps: Count = setting(5, "Replies without prose that make a collapse.")
    collapse_share: Share = setting(0.2, "The most that such a reply keeps of the earlier prose.")
    collapse_characters: Count = setting(30, "The most prose that such a reply has.")
    degenerate_share: Share = setting(0.8, "A reply collapsed if this much of it repeats itself.")
    degenerate_least_tokens: Count = setting(500, "The shortest reply that is checked for that.")
    large_output_characters: Count = setting(10_000, "The cap on a tool's result.")
    least_excess_characters: Count = setting(2_000, "How far over the cap a large output is.")
    tangent_least_tokens: Count = setting(100, "The smallest tangent.")
    cache_break_least_tokens: Count = setting(2_048, "The smallest loss that is a cache break.")
    cache_lifetime_seconds: Count = setting(300, "How long an unused prompt cache lives.")
    compaction_drop_tokens: Count = setting(50_000, "A drop in context that is a compaction.")
    compaction_drop_share: Share = setting(0.25, "The same, as a share of the window.")
    compaction_trigger_share: Share = setting(0.825, "How full a window is when it is compacted.")
    briefing_bytes: Count = setting(100, "The shortest user text that continuity counts.")
    handover_tokens: Count = setting(4_096, "The summary that a restarted session begins with.")
    mild_score: Score = setting(10, "The rot score from which a session is mild.")
    moderate_score: Score = setting(25, "The rot score from which it is moderate.")
    severe_score: Score = setting(45, "The rot score from which it is severe.")
    flagged_score: Score = setting(25, "The rot score that flags a session with a finding.")
    flagged_polls: Count = setting(10, "Polls that flag a session.")
    flagged_errors: Count = setting(4, "Steps of an error run that flag a session.")
    compare_min_sessions: Count = setting(20, "Sessions that a comparison needs on each side.")
    policy_risk_share: Share = setting(0.05, "The most risk that an advised policy may have.")
    policy_saving_share: Share = setting(0.02, "The least that an advised policy must save.")
    episode_friction: Count = setting(
        2, "Objections of the user, close together, that make an episode."
    )
    flagged_friction: Count = setting(4, "Objections in one episode that flag a session.")
    relapses: Count = setting(2, "Times that a failure must return after it was called fixed.")
    refused_edits: Count = setting(6, "Failed edits in one thread that are a finding.")
    blocked_steps: Count = setting(3, "Steps that one obstacle must stop, if the agent is silent.")
    survived_edits: Count = setting(3, "Edits that one failure must survive to be no progress.")
    flagged_survived_edits: Count = setting(5, "Such edits that flag a session.")
    success_score: Annotated[float, Meta(ge=-1e18, le=1e18)] = setting(
        0.5, "The lowest score of a metric that counts as a success."
    )
    forgetting_steps: Count = setting(20, "Steps after a compaction in which repeats count.")
    forgetting_calls: Count = setting(3, "Repeated reads and searches there that are forgetting.")
