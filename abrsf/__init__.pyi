from .asymmetric import armse as armse
from .regressor import AsymmetricForestRegressor as AsymmetricForestRegressor
from .survival_forest import AttentionSurvivalForest as AttentionSurvivalForest
