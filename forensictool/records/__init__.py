"""What the commands return. Fields match the JSON output; times are seconds from the first frame."""

from forensictool.records.clustering import *
from forensictool.records.common import *
from forensictool.records.detection import *
from forensictool.records.examination import *
from forensictool.records.localization import *
from forensictool.records.provenance import *
from forensictool.records.tracing import *
from forensictool.records.utilities import *
