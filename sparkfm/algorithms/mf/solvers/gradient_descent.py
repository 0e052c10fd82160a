"""`gd`: one gradient step with momentum for each active vertex, on the objective of `als`.

Vertices exchange messages and become inactive as in Pregel (Malewicz et al. 2010, "Pregel: a system for
large-scale graph processing"). docs/graphframes.md derives the step.
"""

from sparkfm.algorithms.mf.solvers import penalties
from sparkfm.algorithms.mf.state import SolverState
from sparkfm.algorithms.mf.steps import DescentStep
from sparkfm.kernels.mf.descent import SAFE_STEP_SIZE


class GradientDescentSolver(penalties.PenalizedSolver):
    def create_step(self, side: int, iteration: int, state: SolverState) -> DescentStep:
        config = self.config
        return DescentStep(
            config.space,
            side,
            self.create_problem(side, state),
            config.step_size,
            # The predicted loss decrease is proportional to the step size, and falls with the noise.
            vertex_tol=config.vertex_tol * state.penalty_scale * min(config.step_size / SAFE_STEP_SIZE, 1),
            # Vertices that a warm start skipped in iteration 1 may not have converged.
            activate_all=state.penalty_decreased or iteration == 2,
            recompute_loss=iteration == 1 or state.penalty_decreased or state.recompute_loss,
            reports_edge_gram=penalties.is_adaptive(config),
        )

    def compute_loss(self, state: SolverState) -> float:
        return max(sum(stats.loss_contribution for stats in state.stats), 0.0) / self.config.edge_count
