# Growth by selection and correlational influence.
name: similarity_only
