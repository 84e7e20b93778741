from vadscore.cli.app import main

main()
