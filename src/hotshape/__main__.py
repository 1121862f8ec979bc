from hotshape.cli import main

main()
