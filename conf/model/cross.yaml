# Growth by selection and social influence.
name: cross
