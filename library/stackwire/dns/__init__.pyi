from .providers import Rfc2136ZoneUnit as Rfc2136ZoneUnit
from .providers import Route53ZoneUnit as Route53ZoneUnit
from .record import DnsRecord as DnsRecord
from .record import RecordUnit as RecordUnit
from .zone import RecordChange as RecordChange
from .zone import RecordSet as RecordSet
from .zone import Zone as Zone
from .zone import ZoneDriver as ZoneDriver
