import pytest

from srn_torch.data import DataSettings, load_network
from srn_torch.errors import UserError
from srn_torch.growth import GrowthSettings, replay
from srn_torch.growth.criteria.structure import count_degrees, estimate_effective_diameter
from srn_torch.growth.fitting.fitter import Fitter
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.presets import PRESETS, load_preset


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_grows_a_sane_network_from_nothing(name):
    (log,) = load_preset(name).sample_logs(1, 30_000)
    assert 3 < len(log) / len(log.users) < 100
    assert 1.1 < (~log.is_link).sum() / len(log.items) < 10
    assert 0.2 < log.is_link.mean() < 0.6
    assert 3 < estimate_effective_diameter(log) < 10
    assert all(values.max() > 3 * values.mean() for values in count_degrees(log).values())


def test_a_preset_is_still_the_optimum_of_its_data(data_dir):
    log = build_action_log(load_network(DataSettings(name="epinions-growth")), start=0)
    counts, preset = replay(log), load_preset("epinions-growth")
    refitted = Fitter(log, counts, GrowthSettings("full"), warm_start=preset.get_coordinates()).fit_variant(
        "full"
    )
    assert refitted(counts).sum().item() == pytest.approx(preset(counts).sum().item(), abs=0.1)


def test_an_unknown_preset_names_the_known_ones():
    with pytest.raises(UserError, match="epinions-large"):
        load_preset("flickr")
