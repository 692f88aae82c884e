import sys

from robotrl.cli.main import main

sys.exit(main())
