"""A diffusion model that forecasts activity and behaviour. It runs beside an implant, not in it."""

from implantc.forecasting.distillation import taught
from implantc.forecasting.forecaster import Forecaster, Prediction, load_forecaster
from implantc.forecasting.outputs import Forecast

__all__ = ["Forecast", "Forecaster", "Prediction", "load_forecaster", "taught"]
