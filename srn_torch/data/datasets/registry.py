"""The data sets that `data=<name>` knows: their files, columns and publishers."""

from dataclasses import dataclass

from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError, format_setting

SYNTHETIC = "synthetic"


@dataclass(frozen=True)
class DataFile:
    name: str  # In the data set's directory. The decompressed file, without .gz, is accepted too.
    columns: tuple[str, ...] | None = None
    url: str | None = None  # Of the file, or of a zip archive that holds it.
    download_note: str = ""  # Added to the error if the download fails.


@dataclass(frozen=True)
class NamedSet:
    credit: str
    links: DataFile | None = None
    ratings: DataFile | None = None
    feedback: str | None = None
    newest_first: bool = False  # The links have no times, and the first duplicate is the latest.
    rating_values: dict[float, float] | None = None  # Values to replace; NaN drops the row.
    unordered_reason: str | None = None  # Why its links and ratings have no common time order.
    category_column: int | None = None  # The index of the column of `ratings` that has the item's category.


def _build_snap_file(name: str) -> DataFile:
    return DataFile(name, url=f"https://snap.stanford.edu/data/{name}")


def _build_derived_set(credit: str) -> NamedSet:
    return NamedSet(credit, DataFile("links.csv.gz"), DataFile("ratings.csv.gz"))


_FILMTRUST = "https://static.preferred.ai/cornac/datasets/filmtrust/filmtrust.zip"
_LASTFM = "https://files.grouplens.org/datasets/hetrec2011/hetrec2011-lastfm-2k.zip"
_TRUSTLET = "http://www.trustlet.org/datasets/extended_epinions/"
_TRUSTLET_IS_DOWN = "Its host is reported dead, so look for a copy of both files of extended Epinions. "
_MPI = "https://socialnetworks.mpi-sws.org/data/"
_CIAO_COLUMNS = ("user", "item", "_", "rating", "_", "time")
_FAVOURITES = "flickr-all-photo-favorite-markings.txt.gz"

NAMED_SETS = {
    SYNTHETIC: NamedSet("built in"),
    "bitcoin-alpha": NamedSet("Kumar et al., ICDM 2016", _build_snap_file("soc-sign-bitcoinalpha.csv.gz")),
    "bitcoin-otc": NamedSet("Kumar et al., ICDM 2016", _build_snap_file("soc-sign-bitcoinotc.csv.gz")),
    "ciao": NamedSet(
        "Tang et al., WSDM 2012",
        DataFile("trust.txt"),
        DataFile("rating_with_timestamp.mat", _CIAO_COLUMNS),
        rating_values={0: float("nan")},
        category_column=2,
    ),
    "ciao-small": NamedSet(
        "Tang et al., WSDM 2012",
        DataFile("trust.txt"),
        DataFile("rating.txt", _CIAO_COLUMNS),
        category_column=2,
    ),
    "epinions-core": _build_derived_set("Massa and Avesani, RecSys 2007"),
    "epinions-extended": NamedSet(
        "Massa and Avesani, RecSys 2007",
        DataFile(
            "user_rating.txt.gz",
            ("source", "target", "sign", "time"),
            _TRUSTLET + "user_rating.txt.gz",
            _TRUSTLET_IS_DOWN,
        ),
        DataFile(
            "rating.txt.gz",
            ("item", "user", "rating", "_", "time"),
            _TRUSTLET + "rating.txt.gz",
            _TRUSTLET_IS_DOWN,
        ),
        rating_values={6: 5},
    ),
    "epinions-growth": _build_derived_set("an Epinions crawl, as prepared in NJMCODE2018/NJM"),
    "epinions-large": _build_derived_set("Tang et al., KDD 2012"),
    "epinions-signed": NamedSet("Leskovec et al., CHI 2010", _build_snap_file("soc-sign-epinions.txt.gz")),
    "filmtrust": NamedSet(
        "Guo et al., IJCAI 2013",
        DataFile("trust.txt", url=_FILMTRUST),
        DataFile("ratings.txt", url=_FILMTRUST),
    ),
    "flickr": NamedSet(
        "the Max Planck Institute for Software Systems",
        DataFile("flickr-growth.txt.gz", ("source", "target", "time"), _MPI + "flickr-growth.txt.gz"),
        DataFile(_FAVOURITES, ("user", "item", "time"), _MPI + _FAVOURITES),
        unordered_reason="its publisher has replaced the favourites' times by sequence numbers",
    ),
    "lastfm": NamedSet(
        "Cantador et al., HetRec 2011; for non-commercial use",
        DataFile("user_friends.dat", url=_LASTFM),
        DataFile("user_artists.dat", url=_LASTFM),
        feedback="counts",
    ),
    "slashdot": NamedSet("Leskovec et al., CHI 2010", _build_snap_file("soc-sign-Slashdot090221.txt.gz")),
    "wiki-rfa": NamedSet("West et al., TACL 2014", DataFile("wiki_rfa_user_id.txt"), newest_first=True),
}


def require_ordered(settings: DataSettings) -> None:
    """Refuse a named set whose actions have no order in time, before any of it is downloaded."""
    dataset = NAMED_SETS.get(settings.name or "")
    if dataset and dataset.unordered_reason and settings.ratings is None:
        raise UserError(
            f"The data set {settings.name} has no time order: {dataset.unordered_reason}. Pass its link file "
            f"alone as {format_setting('data.links')}, or use another data set."
        )
