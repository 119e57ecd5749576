import gzip

import pytest

from srn_torch import UserError, read_network
from srn_torch.data import DataSettings, load_network
from srn_torch.data.datasets.loading import list_source_files
from srn_torch.data.datasets.registry import NAMED_SETS, require_ordered

# Users, items, links, negative links and ratings, as the files stand.
COUNTS = {
    "bitcoin-otc": (5_881, 0, 35_592, 3_563, 0),
    "ciao": (7_375, 105_114, 111_781, 0, 284_086),
    "ciao-small": (2_375, 16_861, 57_544, 0, 36_065),
    "epinions-core": (1_598, 24_985, 124_921, 7_036, 422_145),
    "epinions-growth": (4_530, 25_041, 121_656, 0, 154_573),
    "epinions-large": (22_164, 296_277, 300_101, 0, 922_267),
    "epinions-signed": (131_828, 0, 841_372, 123_705, 0),
    "filmtrust": (1_642, 2_071, 1_853, 0, 35_497),
    "lastfm": (1_892, 17_632, 25_434, 0, 92_834),
    "wiki-rfa": (11_380, 0, 198_275, 41_176, 0),
}
# Without the ratings of 0, and with only the latest vote.
BY_NAME = COUNTS | {
    "ciao": (7_375, 105_096, 111_781, 0, 284_052),
    "wiki-rfa": (11_380, 0, 189_003, 38_466, 0),
}


def count_rows(network):
    links = network.coded_links
    return (
        len(network.users),
        len(network.items),
        len(links),
        (links.sign < 0).sum(),
        len(network.coded_ratings),
    )


@pytest.mark.parametrize("name", COUNTS)
def test_real_datasets_load_by_name_and_by_path(data_dir, name):
    if not (data_dir / name).is_dir():
        pytest.skip(f"needs {name} in SRN_DATA_DIR")
    settings = DataSettings(name=name)
    named = load_network(settings)
    columns = ["user", "item", "_", "rating", "_", "time"] if name.startswith("ciao") else None
    by_path = read_network(*list_source_files(settings), rating_columns=columns)
    assert (count_rows(named), count_rows(by_path)) == (BY_NAME[name], COUNTS[name])
    assert named.feedback == by_path.feedback == ("counts" if name == "lastfm" else "graded")
    assert named.undirected == by_path.undirected == (name == "lastfm")


@pytest.fixture
def install_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("SRN_DATA_DIR", str(tmp_path))

    def write(name, *contents):
        (tmp_path / name).mkdir()
        known = NAMED_SETS[name]
        for file, content in zip(filter(None, (known.links, known.ratings)), contents, strict=True):
            pack = gzip.compress if file.name.endswith(".gz") else bytes
            (tmp_path / name / file.name).write_bytes(pack(content.encode()))
        return DataSettings(name=name)

    return write


def test_layout_of_extended_epinions(install_dataset):
    ratings = "5\t8589934592\t6\t0\t2001/01/10\t\t1\t\n6\t2\t3\t0\t2001/01/11\t2002/01/01\t1\t9\n"
    network = load_network(install_dataset("epinions-extended", "8589934592\t2\t-1\t2001/01/10\n", ratings))
    assert network.links.to_numpy().tolist() == [[2**33, 2, -1, 979084800]]
    assert network.ratings.to_numpy().tolist() == [[2**33, 5, 5, 979084800], [2, 6, 3, 979171200]]


def test_layout_of_flickr(install_dataset):
    network = load_network(install_dataset("flickr", "1\t2\t2006-11-02\n", "1\t7\t1\n2\t7\t2\n"))
    assert (network.coded_links.time_unit, network.coded_ratings.time_unit) == ("seconds", "steps")
    assert network.feedback == "likes"


def test_flickr_has_no_order_in_time():
    with pytest.raises(UserError, match="sequence numbers"):
        require_ordered(DataSettings(name="flickr"))
    for settings in (
        DataSettings(),
        DataSettings(name="ciao"),
        DataSettings(name="flickr", ratings="dated.csv"),
    ):
        require_ordered(settings)


def test_wiki_rfa_keeps_latest_vote(install_dataset):
    settings = install_dataset("wiki-rfa", "\nTrustor\tTrustee\tSign\n1\t2\t-1\n1\t2\t1\n1\t2\t1\n")
    assert load_network(settings).links["sign"].tolist() == [-1]


def test_path_overrides_table_of_named_dataset(install_dataset, write_file):
    settings = install_dataset("filmtrust", "1 2 1\n", "1 5 2\n2 5 3\n")
    settings.links = str(write_file("2,1,-1\n"))
    assert count_rows(load_network(settings)) == (2, 1, 1, 1, 2)
    assert [path.name for path in list_source_files(settings)] == ["table.csv", "ratings.txt"]


@pytest.mark.parametrize("name", [None, "synthetic"])
def test_synthetic_network_is_labelled(name, info_log):
    assert len(load_network(DataSettings(name=name)).users) == 300
    assert "synthetic" in info_log.text
    assert list_source_files(DataSettings(name=name)) == []
    assert load_network(DataSettings(name=name, feedback="likes")).feedback == "likes"


def test_unknown_name_lists_known_ones():
    with pytest.raises(UserError, match=r"Unknown data set 'filmtrsut'.*filmtrust"):
        load_network(DataSettings(name="filmtrsut"))


def test_files_of_parquet_directory_are_its_parts(tmp_path):
    (tmp_path / "links.pq").mkdir()
    (part := tmp_path / "links.pq/part-0.parquet").touch()
    assert list_source_files(DataSettings(links=str(part.parent))) == [part]
