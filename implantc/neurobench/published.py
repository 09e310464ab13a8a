"""Other people's results on NeuroBench's primate-reaching task. We have reproduced no R2 here.

The baselines come from the comments of NeuroBench's example scripts (Yik et al.), and were scored
with its loader before 1.0.4. The others are means of five seeds from the repositories of the
BioCAS 2024 challenge's teams. GRU-t1's are from its paper, arXiv 2409.04428. All are float models.
"""

from typing import NamedTuple


class Published(NamedTuple):
    name: str
    decoder: str | None  # our implementation of it
    r2: tuple[float, ...]  # for each of the six recordings, where its authors give them
    mean_r2: float
    footprint_bytes: tuple[int, ...]  # on 96 and on 192 channels, or their mean alone
    dense: tuple[int, ...]
    macs: int  # effective, as the mean over the six
    acs: int

    @property
    def listed_r2(self) -> float | None:
        return LISTED_R2.get(self.name)

    @property
    def highest_r2(self) -> float:
        return max(self.mean_r2, self.listed_r2 or self.mean_r2)


# From leaderboard.rst in NeuroBench's repository, in May 2026. It gives the two baselines for each
# monkey, so theirs are the means of 0.593 and 0.568, and of 0.593 and 0.558.
LISTED_R2 = {
    "AEGRU": 0.71,
    "GRU-t1": 0.707,
    "bigRSNN": 0.698,
    "tinyRSNN": 0.66,
    "GRU-t2": 0.621,
    "SNN2": 0.5805,
    "ANN 2D": 0.5755,
}

# fmt: off
LEADERBOARD = (
    Published("AEGRU", "aegru", (.7632, .6528, .7628, .6819, .6244, .7043), .6982,
              (39_184, 51_856), (46_624, 61_984), 25_316, 0),
    Published("GRU-t1", None, (), .707, (352_904,), (22_342,), 8_518, 793),
    Published("bigRSNN", "big-rsnn", (.7697, .5848, .7717, .6981, .6287, .7340), .6978,
              (4_636_752, 5_029_968), (1_157_120, 1_255_424), 0, 42_004),
    Published("tinyRSNN", "tiny-rsnn", (.7519, .5445, .7461, .6221, .6077, .6899), .6604,
              (21_000, 33_288), (10_368, 16_512), 0, 304),
    Published("SNN3", "snn3", (.6968, .5772, .6517, .6226, .5677, .6813), .6329,
              (24_972, 43_020), (32_928, 54_432), 32_256, 5_831),
    Published("GRU-t2", "conv-gru", (.7212, .5768, .6696, .5854, .5021, .6704), .6209,
              (20_808, 32_328), (3_507, 6_387), 627, 248),
    Published("ANN 3D", "ann3d", (.6739, .5933, .6587, .5970, .5282, .6411), .6154,
              (94_552, 180_952), (23_136, 44_640), 11_507, 0),
    Published("SNN2", "snn2", (.6774, .5011, .5994, .5707, .5145, .6202), .5805,
              (19_648, 38_848), (4_900, 9_700), 0, 414),
    Published("ANN 2D", "ann2d", (.6327, .5241, .6217, .5727, .4746, .6272), .5755,
              (20_824, 33_496), (4_704, 7_776), 4_970, 0),
)
# fmt: on
