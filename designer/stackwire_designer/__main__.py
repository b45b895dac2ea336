import sys

from stackwire_designer.cli import main

sys.exit(main())
