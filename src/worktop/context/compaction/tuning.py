"""Every tuned number of compaction. They were chosen by replaying recorded runs; `worktop eval` measures a change."""

# When to compact a history that fits.
WORKING_SIZE = 50_000  # tokens
RECENT_EXCHANGES = 16
"""While the window has room, their results stay whole however large: what has just been read is about to be used."""
LEAST_SAVING = 0.25
"""The share of the history that such a compaction has to free."""

# How deep to cut, as shares of the space that history may grow to.
RECENT, RECENT_WHEN_ROOMY, RECENT_IN_A_LOOP = 0.22, 0.19, 0.04
"""The exchanges that stay whole: when the user has just spoken, while the window has room, and otherwise."""
TIMELINE, TIMELINE_WHEN_ROOMY, LARGEST_TIMELINE = 0.41, 0.54, 0.75
"""One that is written afresh."""
TIMELINE_OF_HISTORY = 0.25
"""While the window has room, a timeline is also no more than this share of the whole conversation."""
PROMPT_EFFECT = 0.6
"""Beside a long system prompt a compaction is a small part of the bill, so it keeps more: by this power."""
HEADROOM = 0.15
"""Left free for the next calls."""
SUMMARY = 0.6
"""The most of a fresh timeline's size that a model's summaries may take."""

# Appending to a cached timeline.
FREQUENT = 25
"""Exchanges between compactions. Where they are further apart, a fresh timeline costs less than a growing one."""
ADDITION, SHORTEST_ADDITION = 0.25, 100
"""As a share of the messages that leave, and in tokens."""
LEAST_OF_AN_ADDITION = 0.6
"""With room for less of it than this, the timeline is written afresh."""

# What the timeline takes first.
TASK_TURNS = 3
"""The task is the longest of the user's last few different messages."""
LATEST_TURNS = 6
LATEST_TURNS_SHARE, PROPOSAL_SHARE, WORKING_SET_SHARE = 0.8, 0.2, 0.4
"""Of the most that the timeline can take, so these may take it past its usual size."""
TURNS_SHARE, ACTIONS_SHARE, EDITED_SHARE, FILE_LISTS_SHARE = 0.55, 0.15, 0.4, 0.06
EDITED_FOR = 80
"""Exchanges since its last change, for which a file counts as being edited."""
TURN_OVERHEAD = 30
"""The tokens that a turn brings with it, for its question and outcome."""

# What the rest is worth. A fact (an id, amount, date or code name) that the model has just used is worth 1.
UNUSED_FACT = 0.3
"""One that only a tool has mentioned."""
SHORT_FACT, LOG_FACT, SAID_FACT, RECORD_FACT = 0.1, 0.3, 0.5, 6.0
"""Factors: for one of up to three characters, and for one in a log, in a sentence, and in a JSON record."""
REPETITION = 0.75
"""Each further mention adds less: a fact's worth is the sum to this power."""
OPENING = 0.2
"""A conversation opens by settling who and what it is about, so its first facts count a little as if recent."""
UNUSED_RESULT = 0.5
"""Where a result's weight starts. It grows as the model uses its facts."""
SPREAD, RECORD_SPREAD = 0.3, 0.6
"""The more facts a result holds, the less each is worth: by this power, in text and in JSON."""
CROWDING = 8
"""A record is worth half once so many of its result are shown."""
TOPIC, TOPIC_EXCHANGES = 0.5, 4
"""What a part of a result gains by sharing words with the last few exchanges."""

CALL, FAILURE, CHANGE = 0.2, 0.7, 4.0
"""The line for a call with its outcome."""
OUTPUT, FILE = 0.001, 0.004
"""For each token: of any result, and more of a file for each recent change to it."""
READ = 0.3
"""Reading a file counts for this much of changing it."""

SENTENCE = 2.8
OPENING_SENTENCE, CLOSING_SENTENCE = 3.0, 1.0
"""A reply opens with what was found, and closes with what was decided. These are added to a factor of 1."""
BEFORE_A_CHANGE, AFTER_A_RUN, ASIDE = 1.5, 1.5, 0.25
"""Factors. An aside is a list's item, a question, or the announcement of a call."""
FULL_SENTENCE, SUBSTANCE = 25, 1.2
"""A sentence of fewer tokens is worth less, by this power."""
LONG_REPLY = 0.5
"""The more sentences a reply has, the less each is worth: by this power."""
OFFER = 0.04
"""For each token of a reply that the user answered."""

# Worth halves at these ages, in exchanges.
OFFER_AGE, FACT_AGE, FILE_AGE, ACCOUNT_AGE = 2, 8, 30, 50
HORIZON, OPENING_MESSAGES = 400, 40
"""Of the exchanges between these, only the turns and the working set are shown."""

# Sizes, in characters.
CALL_LINE, OUTCOME = 110, 140
SHORTEST_SENTENCE, SHORT_ANSWER = 25, 70
RECORD, PASSAGE, FUNCTION = 500, 200, 400
"""Up to these sizes, each is shown whole or not at all."""
BLOCK = 80
"""Other code is split at a blank line once it has this much."""
