"""How `max_seconds` is divided. Each figure is a share of the time left when its stage begins."""

# One run. The rest is for choosing an iterate and scoring it.
TRAINING = 0.8
# An iteration that is under way may overrun its training time by this share, and is then dropped.
OVERRUN = 0.1

# `tune`, where a trial has a fixed size. The baseline trains first, so that there is a policy.
HEAD_START = 0.3
# The paper's prediction takes a pilot run, which is skipped if the head start took more than this.
PILOT = 0.1
# The least and the most that are kept for the winner's own run.
WINNER_LEAST, WINNER_MOST = 0.1, 0.45
# Trials are planned to end this far towards the search's cutoff, since their pace varies.
PLANNED_TRIALS = 0.85
# The first round stops here, since it is begun before the pace of trials is known.
FIRST_ROUND = 0.5

# `tune`, where more training keeps helping. The rest goes to training the survivor further.
HALVING, CONFIRMATION = 0.36, 0.16

# With `polish`: learning, each look at the current policy, and the search on the weights.
BEFORE_POLISH, CURRENT_POLICY, POLISH = 0.6, 0.05, 0.85
