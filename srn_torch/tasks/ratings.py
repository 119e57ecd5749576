"""`task=ratings`: predict graded ratings."""

from srn_torch.callback import Callback
from srn_torch.evaluation.recommend.compare import compare_rating_models
from srn_torch.models.recommend.rating.fit import fit_ratings
from srn_torch.tasks.configs.recommend import RatingsConfig
from srn_torch.tasks.outcome import Outcome
from srn_torch.tasks.recommend import run_task


def run(config: RatingsConfig, callback: Callback) -> Outcome:
    return run_task(config, callback, fit_ratings, compare_rating_models)
