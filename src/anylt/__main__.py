from anylt.cli import main

main()
