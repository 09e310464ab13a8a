"""What a model's channels did on the day that it was made for, to compare a later day with."""

from dataclasses import dataclass

from implantc.ir.graph import Floats, finite


@dataclass(frozen=True, eq=False)
class Baseline:
    """The behaviour is the model's own output. Channels are summed over steps of about 50 ms."""

    mean: Floats
    variance: Floats
    output_mean: Floats
    output_deviation: Floats
    # From the standardised outputs at several times around a step to a few uncorrelated causes.
    basis: Floats
    tuning: Floats  # [channels, causes]: how each channel's standard score follows them
    tuning_error: Floats  # for each channel, the squared error expected of its row

    @property
    def is_sound(self) -> bool:
        if not (self.basis.ndim == self.tuning.ndim == 2 and all(map(finite, vars(self).values()))):
            return False
        channels, causes = self.tuning.shape
        fits = self.mean.shape == self.variance.shape == self.tuning_error.shape == (channels,)
        fits &= self.output_mean.shape == self.output_deviation.shape == (self.output_mean.size,)
        positive = (self.output_deviation > 0).all() and (self.variance >= 0).all()
        return bool(fits and positive and self.basis.shape[1] == causes)
