"""`task=ranking`: recommend items that a user has not rated."""

from srn_torch.callback import Callback
from srn_torch.evaluation.recommend.compare import compare_cold_item_rankings, compare_ranking_models
from srn_torch.models.recommend.ranking.fit import fit_ranking
from srn_torch.tasks.configs.recommend import RankingConfig
from srn_torch.tasks.outcome import Outcome
from srn_torch.tasks.recommend import run_task


def run(config: RankingConfig, callback: Callback) -> Outcome:
    compare = compare_cold_item_rankings if config.split.protocol == "cold_items" else compare_ranking_models
    return run_task(config, callback, fit_ranking, compare)
