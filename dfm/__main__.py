from dfm.cli.main import main

main()
