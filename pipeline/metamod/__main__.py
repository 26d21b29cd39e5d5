import sys

from metamod.cli import main

sys.exit(main())
