"""A diffusion model that forecasts activity and behaviour. It runs beside an implant, not in it."""

from implantc.forecasting.forecaster import Forecaster, Prediction, load_forecaster
from implantc.forecasting.outputs import Forecast
from implantc.forecasting.pipeline import forecast
from implantc.forecasting.teaching import taught

__all__ = ["Forecast", "Forecaster", "Prediction", "forecast", "load_forecaster", "taught"]
