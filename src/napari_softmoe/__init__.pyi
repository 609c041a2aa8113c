from .errors import SoftMoEError as SoftMoEError
from .heatmaps.heatmap import Heatmap as Heatmap
from .heatmaps.store import open_heatmap as open_heatmap
from .heatmaps.store import save_heatmap as save_heatmap
from .models.folder import Model as Model
from .models.folder import load_model as load_model
from .regions.files import read_regions as read_regions
from .regions.regions import Regions as Regions
from .scoring.run import score_slide as score_slide
from .slides.address import SlideAddress as SlideAddress
from .slides.address import list_scenes as list_scenes
from .slides.slide import Slide as Slide
from .slides.slide import open_slide as open_slide
from .steps import calibrate_model as calibrate_model
from .steps import cohort_table as cohort_table
from .steps import draw_round as draw_round
from .steps import export_features as export_features
from .steps import import_heatmaps as import_heatmaps
from .steps import init_study as init_study
from .steps import report_study as report_study
from .steps import score_study as score_study
from .steps import teach_model as teach_model
from .steps import train_model as train_model
from .study.study import Study as Study
from .study.study import open_study as open_study

__version__: str
