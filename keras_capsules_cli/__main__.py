from keras_capsules_cli import main

main()
