"""`als`: alternating least squares with biases. It minimizes

    sum over edges(weight (x . z - rating)^2) + sum over vertices(penalty |factors|^2 + bias_penalty bias^2)

With `regParam`, `penalty = regParam * degree` (Zhou et al. 2008, "Large-scale parallel collaborative
filtering for the Netflix Prize"). Without it, see `penalties`. For implicit feedback, see `kernels.mf.ridge`.
"""

from dataclasses import replace

from sparkfm.algorithms.mf import defaults
from sparkfm.algorithms.mf.graph import ITEM, USER
from sparkfm.algorithms.mf.solvers import penalties
from sparkfm.algorithms.mf.state import SolverState
from sparkfm.algorithms.mf.steps import RidgeStep


class ALSSolver(penalties.PenalizedSolver):
    def create_step(self, side: int, iteration: int, state: SolverState) -> RidgeStep:
        config = self.config
        step = RidgeStep(config.space, side, self.create_problem(side, state), vertex_tol=config.vertex_tol)
        max_steps = defaults.IMPLICIT_CG_STEPS if config.space.implicit else None
        return replace(step, max_steps=max_steps, reports_edge_gram=penalties.is_adaptive(config))

    def compute_loss(self, state: SolverState) -> float:
        users, items = state.stats[USER], state.stats[ITEM]
        return (items.error + users.penalty_loss + items.penalty_loss) / self.config.edge_count
